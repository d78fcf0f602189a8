"""The folder that one training job writes."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from pairloom.curation.errors import PairloomError
from pairloom.curation.storage import Store, digest, parquet_bytes
from pairloom.curation.tables import with_columns
from pairloom.trainer.checkpoints import Checkpoints
from pairloom.trainer.logs import METRICS, MIXTURE, SELECTIONS
from pairloom.trainer.settings import TrainSettings

FORMAT = 1
_RECORD = "run.json"


class RunRecord(BaseModel, frozen=True):
    format: int = FORMAT
    dataset: str
    dataset_version: int
    dataset_digest: str
    recipe: str
    settings: TrainSettings


class Run:
    def __init__(self, store: Store, record: RunRecord) -> None:
        self.store = store
        self.record = record
        self.checkpoints = Checkpoints(store)

    def __repr__(self) -> str:
        return f"Run({self.url!r}, step={self.step})"

    @property
    def url(self) -> str:
        return self.store.url()

    @property
    def step(self) -> int:
        """The step of the newest checkpoint; 0 before the first."""
        return max(self.checkpoints.steps(), default=0)

    def metrics(self) -> pa.Table:
        """One row for each step so far. It can be read while the run goes on."""
        return self._log("metrics", METRICS)

    def selections(self) -> pa.Table:
        """One row for each pair trained on so far."""
        return self._log("selections", SELECTIONS).sort_by("step")

    def mixture(self) -> pa.Table:
        """How many pairs of each language and source were offered, ruled out and chosen, in spans of steps."""
        return self._log("mixture", MIXTURE).sort_by("step")

    def selections_of(self, samples: Iterable[str]) -> pa.Table:
        """The rows of `selections()` for these keys, without holding all the others."""
        is_wanted = pc.field("sample").isin(pa.array(samples, pa.string()))
        return _joined(SELECTIONS, (table.filter(is_wanted) for _, table in self._files("selections"))).sort_by("step")

    def trained_on(self, samples: Iterable[str]) -> dict[str, list[int]]:
        """The steps that trained on any of these keys, and the kept checkpoints that learned from them."""
        steps = self.selections_of(samples)["step"].unique().to_pylist()
        return {"steps": steps, "checkpoints": [at for at in self.checkpoints.steps() if steps and at >= steps[0]]}

    def forget(self, samples: Iterable[str]) -> None:
        """Removes these samples' texts from the log. When they were trained on stays."""
        keys = pa.array(samples, pa.string())
        for name, table in self._files("selections"):
            if pc.any(theirs := pc.is_in(table["sample"], keys)).as_py():
                self.store.write(name, parquet_bytes(with_columns(table, text=pc.if_else(theirs, None, table["text"]))))

    def announce_to_dataset(self) -> None:
        """So that a takedown finds this run, and `gc` keeps its version. A dataset may well be read-only."""
        with suppress(OSError):
            Store(self.record.dataset).write_json(f"runs/{digest(self.url)}.json", {"run": self.url})

    def discard(self) -> None:
        """Takes back the start of a run that has not trained yet."""
        for name in ("ray", "ray.log", _RECORD):
            self.store.remove(name)

    def _log(self, folder: str, schema: pa.Schema) -> pa.Table:
        return _joined(schema, (table for _, table in self._files(folder)))

    def _files(self, folder: str) -> Iterator[tuple[str, pa.Table]]:
        # Rank by rank, so that the order within a step does not depend on when each rank began a new file.
        for name in sorted(self.store.names(folder), key=lambda name: name.rpartition("-")[2]):
            # A run that resumes takes back what it logged after its checkpoint.
            with suppress(FileNotFoundError):
                yield name, self.store.read_table(name)


def _joined(schema: pa.Schema, tables: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables([schema.empty_table(), *tables], promote_options="permissive")


def is_run(store: Store) -> bool:
    return store.exists(_RECORD)


def create_run(store: Store, record: RunRecord) -> Run:
    store.write(_RECORD, record.model_dump_json(indent=1).encode(), exclusive=True)
    return Run(store, record)


def open_run(url: str | os.PathLike[str]) -> Run:
    """Opens a training run, finished or not."""
    store = Store(url)
    if not is_run(store):
        raise PairloomError(f"{store.url()} is not a run: it has no {_RECORD}")
    return Run(store, store.read_record(_RECORD, RunRecord, FORMAT))
