"""The folder that one training job writes."""

import os
from contextlib import suppress

import pyarrow as pa
from pydantic import BaseModel

from pairloom.curation.errors import PairloomError
from pairloom.curation.storage import Store
from pairloom.trainer.checkpoints import Checkpoints
from pairloom.trainer.logs import METRICS, SELECTIONS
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

    def discard(self) -> None:
        """Takes back the start of a run that has not trained yet."""
        for name in ("ray", "ray.log", _RECORD):
            self.store.remove(name)

    def _log(self, folder: str, schema: pa.Schema) -> pa.Table:
        tables = [schema.empty_table()]
        for name in self.store.names(folder):
            # A run that resumes takes back what it logged after its checkpoint.
            with suppress(FileNotFoundError):
                tables.append(self.store.read_table(name))
        return pa.concat_tables(tables)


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
