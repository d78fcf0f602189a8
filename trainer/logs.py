"""A run's metrics and selections, as Parquet files that each hold a span of steps."""

import time
from typing import Any

import pyarrow as pa

from pairloom.curation.storage import Store, parquet_bytes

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
        ("compilations", pa.int64()),
    ]
)
SELECTIONS = pa.schema(
    [
        ("step", pa.int64()),
        ("sample", pa.string()),
        ("text", pa.string()),
        ("lang", pa.string()),
        ("score", pa.float32()),
        ("reference_score", pa.float32()),
        ("student_loss", pa.float32()),
    ]
)
_SOONEST_SECONDS, _LATEST_SECONDS = 2, 120


def last_metrics(store: Store) -> dict[str, Any] | None:
    names = store.names("metrics")
    return store.read_table(names[-1]).to_pylist()[-1] if names else None


class Log:
    """One rank's. Only the first rank logs metrics."""

    def __init__(self, store: Store, rank: int, resumed_step: int) -> None:
        self._store, self._rank = store, rank
        self._metrics: list[dict[str, Any]] = []
        self._selections: list[pa.Table] = []
        self._started = self._flushed = time.monotonic()
        # A checkpoint always ends a file, so each file lies wholly before it or after it.
        for name in [*store.names("metrics"), *store.names("selections")] if rank == 0 else []:
            if int(name.partition("/")[2][:9]) > resumed_step:
                store.remove(name)

    def add(self, metrics: dict[str, Any], pairs: pa.Table) -> None:
        self._metrics.append(metrics)
        self._selections.append(pairs.append_column("step", pa.repeat(metrics["step"], len(pairs))))
        # Often at first, when someone is watching; seldom later, so that a long run makes few files.
        now = time.monotonic()
        if now - self._flushed > min(_LATEST_SECONDS, max(_SOONEST_SECONDS, (now - self._started) / 100)):
            self.flush()

    def flush(self) -> None:
        if self._metrics:
            name = f"{self._metrics[0]['step']:09}-{self._rank:04}.parquet"
            self._store.write(
                f"selections/{name}", parquet_bytes(pa.concat_tables(self._selections).select(SELECTIONS.names))
            )
            if self._rank == 0:
                self._store.write(f"metrics/{name}", parquet_bytes(pa.Table.from_pylist(self._metrics, METRICS)))
        self._metrics, self._selections, self._flushed = [], [], time.monotonic()
