"""A run's metrics, selections and mixture, as files that each hold a span of steps."""

import re
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import with_columns
from pairloom.curation.selection.choice import summed
from pairloom.trainer.runs.checksums import checksummed_table, read_checked_table
from pairloom.trainer.runs.selections import compact_parquet, stored_form
from pairloom.trainer.runs.tensorboard import event_file

METRICS = pa.schema(
    [
        ("step", pa.int64()),
        ("loss", pa.float64()),
        ("examples", pa.int64()),
        ("seconds", pa.float64()),
        ("learning_rate", pa.float64()),
        ("gradient_norm", pa.float64()),
        ("temperature", pa.float64()),
        ("bias", pa.float64()),
        ("examples_per_second", pa.float64()),
        ("idle_share", pa.float64()),
        ("staleness", pa.int64()),
        ("offered", pa.int64()),
        ("ruled_out", pa.int64()),
        ("left_over", pa.int64()),
        ("compilations", pa.int64()),
    ]
)
MIXTURE = pa.schema(
    [
        ("step", pa.int64()),
        ("lang", pa.string()),
        ("source", pa.string()),
        ("offered", pa.int64()),
        ("ruled_out", pa.int64()),
        ("chosen", pa.int64()),
    ]
)
_TABLES = ("metrics", "selections", "mixture")
# Its first step, and the rank that wrote it.
_SPAN = re.compile(r"(\d{9})-(\d{4})")
_SOONEST_SECONDS, _LATEST_SECONDS = 2, 120


def last_metrics(store: Store) -> dict[str, Any] | None:
    names = store.names("metrics")
    return read_checked_table(store, names[-1]).to_pylist()[-1] if names else None


def missing_logs(store: Store, folder: str, checkpoint_step: int) -> list[str]:
    """Up to a checkpoint, each span has a file in every folder, so the others tell what this one lacks."""
    spans = (_SPAN.search(name) for table in _TABLES for name in store.names(table))
    expected = {
        f"{folder}/{span[0]}.parquet"
        for span in spans
        if span and int(span[1]) <= checkpoint_step and (folder != "metrics" or int(span[2]) == 0)
    }
    return sorted(expected - set(store.names(folder)))


def remove_logs_after(store: Store, checkpoint_step: int) -> None:
    """A checkpoint always ends a span, so each file lies wholly before it or after it."""
    names = (name for folder in (*_TABLES, "tensorboard") for name in store.names(folder))
    store.remove_files([name for name in names if (span := _SPAN.search(name)) and int(span[1]) > checkpoint_step])


def summed_mixture(mixture: pa.Table, *keys: str) -> pa.Table:
    sums = summed(mixture.select([*keys, "offered", "ruled_out", "chosen"]), *keys)
    return sums.sort_by([(key, "ascending") for key in keys])


class Log:
    """One rank's. Only the first rank logs metrics."""

    def __init__(self, store: Store, rank: int) -> None:
        self._store, self._rank = store, rank
        self._metrics: list[dict[str, Any]] = []
        self._selections: list[pa.Table] = []
        self._counts: list[pa.Table] = []
        self._started = self._flushed = time.monotonic()
        self._thread = ThreadPoolExecutor(1, "pairloom-log")
        self._written: Future[None] = self._thread.submit(lambda: None)

    def add(self, metrics: dict[str, Any], pairs: pa.Table, offered: pa.Table) -> None:
        if self._written.done():
            self._written.result()
        self._metrics.append(metrics | {name: pc.sum(offered[name]).as_py() for name in ("offered", "ruled_out")})
        self._selections.append(stored_form(metrics["step"], pairs))
        chosen = with_columns(pairs.select(["lang", "source"]), chosen=pa.repeat(1, len(pairs)))
        self._counts += [offered, chosen]
        # Often at first, when someone is watching; seldom later, so that a long run makes few files.
        now = time.monotonic()
        if now - self._flushed > min(_LATEST_SECONDS, max(_SOONEST_SECONDS, (now - self._started) / 100)):
            self.flush()

    def flush(self) -> Future[None]:
        """Writes on a thread of its own. Once a write has failed, so do all later ones."""
        if self._metrics:
            self._written = self._thread.submit(
                self._write, self._written, self._metrics, self._selections, self._counts
            )
        self._metrics, self._selections, self._counts, self._flushed = [], [], [], time.monotonic()
        return self._written

    def close(self) -> None:
        """Lets the writes that are under way finish."""
        self._thread.shutdown()

    def _write(
        self, before: Future[None], metrics: list[dict[str, Any]], selections: list[pa.Table], counts: list[pa.Table]
    ) -> None:
        before.result()
        name, mixture = f"{metrics[0]['step']:09}-{self._rank:04}", _mixture(metrics[-1]["step"], counts)
        self._store.write(
            f"selections/{name}.parquet", checksummed_table(pa.concat_tables(selections), compact_parquet)
        )
        self._store.write(f"mixture/{name}.parquet", checksummed_table(mixture))
        if self._rank == 0:
            events = event_file([*metrics, _language_shares(mixture)])
            self._store.write(f"tensorboard/events.out.tfevents.{name}", events)
            self._store.write(f"metrics/{name}.parquet", checksummed_table(_metrics_table(metrics)))


def _metrics_table(rows: list[dict[str, Any]]) -> pa.Table:
    """Objectives and evaluators add columns of their own."""
    others = dict.fromkeys(name for row in rows for name in row if name not in METRICS.names)
    columns = {name: pa.array([row.get(name) for row in rows]) for name in others}
    return with_columns(pa.Table.from_pylist(rows, METRICS), **columns)


def _mixture(last_step: int, counted: list[pa.Table]) -> pa.Table:
    sums = summed_mixture(pa.concat_tables(counted, promote_options="default"), "lang", "source")
    counts = {name: sums[name].fill_null(0) for name in ("offered", "ruled_out", "chosen")}
    return with_columns(sums, step=pa.repeat(last_step, len(sums)), **counts).select(MIXTURE.names).cast(MIXTURE)


def _language_shares(mixture: pa.Table) -> dict[str, Any]:
    shares = {"step": mixture["step"][0].as_py()}
    languages = summed_mixture(mixture, "lang")
    for stage in ("offered", "chosen"):
        counts = languages[stage].to_numpy()
        shares |= zip((f"{stage}_share/{lang}" for lang in languages["lang"]), counts / counts.sum(), strict=True)
    return shares
