"""The folder that one training job writes."""

import os
import posixpath
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.curation.core.locations import Location
from pairloom.curation.core.progress import say
from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import with_columns
from pairloom.curation.core.uploads import INCOMPLETE
from pairloom.curation.dataset.leases import EXPIRY_SECONDS, Lease, exclusive_lock, leases
from pairloom.curation.dataset.manifest import read_manifest, versions
from pairloom.curation.dataset.reader import Dataset, open_dataset
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.runs.checkpoints import Checkpoints
from pairloom.trainer.runs.checksums import (
    checksummed_record,
    checksummed_table,
    read_checked_record,
    read_checked_table,
)
from pairloom.trainer.runs.logs import METRICS, MIXTURE, missing_logs, remove_logs_after
from pairloom.trainer.runs.notes import FORMAT as NOTE_FORMAT
from pairloom.trainer.runs.notes import RunNote, note_names, read_note, write_note
from pairloom.trainer.runs.selections import MARKED, marked, with_texts

FORMAT = 2
_RECORD, _MOVED = "run.json", "datasets.json"


class Pin(BaseModel, frozen=True):
    """The version of a dataset that a run trains on."""

    url: str
    version: int
    digest: str

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        return cls(url=dataset.url, version=dataset.version, digest=dataset.manifest.identity)


class RunRecord(BaseModel, frozen=True):
    format: int = FORMAT
    id: str | None = None
    """Tells this run from others wherever its folder is moved. Runs of earlier releases have none."""
    dataset: str
    dataset_version: int
    dataset_digest: str
    recipe: str
    settings: TrainSettings
    further_datasets: tuple[Pin, ...] = ()

    @property
    def pins(self) -> list[Pin]:
        first = Pin(url=self.dataset, version=self.dataset_version, digest=self.dataset_digest)
        return [first, *self.further_datasets]


class Run:
    def __init__(self, store: Store, record: RunRecord) -> None:
        self.store = store
        self.record = record
        self.checkpoints = Checkpoints(store)

    def __repr__(self) -> str:
        return f"Run({self.url!r}, step={self.step})"

    def __fspath__(self) -> str:
        return self.url

    @property
    def url(self) -> str:
        return self.store.url()

    @property
    def step(self) -> int:
        """The step of the newest checkpoint; 0 before the first."""
        return max(self.checkpoints.steps(), default=0)

    def is_finished(self) -> bool:
        """Whether the last step has a sound checkpoint. It reads all of it."""
        last = self.record.settings.steps
        return self.step >= last and self.checkpoints.newest_sound_step(tell=lambda _: None) >= last

    def metrics(self) -> pa.Table:
        """One row for each step so far. It can be read while the run goes on."""
        return self._log("metrics", METRICS)

    def selections(self, *datasets: Location) -> pa.Table:
        """One row for each pair trained on so far. The texts come from the datasets: name them if they have moved."""
        self._check_whole("selections")
        return with_texts(self._marked(), self._datasets_with_texts(*datasets))

    def mixture(self) -> pa.Table:
        """How many pairs of each language and source were offered, ruled out and chosen, in spans of steps."""
        return self._log("mixture", MIXTURE).sort_by("step")

    def selections_of(self, samples: Iterable[str]) -> pa.Table:
        """The rows of `selections()` for these keys, without holding all the others."""
        return with_texts(self._marked(samples), self._datasets_with_texts())

    def trained_on(self, samples: Iterable[str]) -> dict[str, list[int]]:
        """The steps that trained on any of these keys, and the kept checkpoints that learned from them."""
        steps = self._marked(samples)["step"].unique().to_pylist()
        return {"steps": steps, "checkpoints": [at for at in self.checkpoints.steps() if steps and at >= steps[0]]}

    def forget(self, samples: Iterable[str]) -> None:
        """Removes these samples' texts from the log, where it is of format 1. When they were trained on stays."""
        keys = pa.array(samples, pa.string())
        for name, table in self._files("selections"):
            if "text" in table.column_names and pc.any(theirs := pc.is_in(table["sample"], keys)).as_py():
                self.store.write(
                    name, checksummed_table(with_columns(table, text=pc.if_else(theirs, None, table["text"])))
                )

    def pins(self) -> list[Pin]:
        """With the places where the datasets were when the run last trained."""
        if not self.store.exists(_MOVED):
            return self.record.pins
        return _at_places(self.record.pins, self.store.read_json(_MOVED))

    def further_datasets(self) -> list[Dataset]:
        return [open_dataset(pin.url, pin.version) for pin in self.pins()[1:]]

    def note(self, version: int | None = None) -> RunNote:
        """What the dataset of which it trains on this version should know of it now; by default the first."""
        return RunNote(
            format=NOTE_FORMAT,
            run=self.url,
            id=self.record.id,
            version=version or self.record.dataset_version,
            finished=self.step >= self.record.settings.steps,
        )

    def announce_to_dataset(self, *places: str) -> None:
        """So that a takedown finds this run, and `gc` keeps its version. A dataset may well be read-only."""
        pins = _at_places(self.record.pins, places) if places else self.record.pins
        with suppress(OSError):
            if pins != self.pins():
                self.store.write_json(_MOVED, [pin.url for pin in pins])
        for pin in pins:
            try:
                write_note(dataset := Store(pin.url), self.note(pin.version))
                dataset.remove_files(list(self._notes_of_former_places(dataset)))
            except OSError as error:
                say(
                    f"The dataset could not take a note of this run, so `gc` and `takedown` may not know of it: {error}"
                )

    def _notes_of_former_places(self, dataset: Store) -> Iterator[str]:
        """The note of a place that still has the run stays, since this one is then a copy."""
        for name in note_names(dataset) if self.record.id else ():
            with suppress(PairloomError, OSError):
                note = read_note(dataset, name)
                if note.id == self.record.id and not (
                    is_run(Store(note.run)) and open_run(note.run).record.id == note.id
                ):
                    yield name

    def recover(self) -> int:
        """Goes back to the newest sound checkpoint, and returns its step. The run must be `claimed`."""
        self.roll_back(step := self.checkpoints.newest_sound_step())
        # What a killed trainer was writing may be as large as a model.
        self.store.remove(INCOMPLETE)
        if self.record.format < FORMAT:
            # What it writes from here on, an earlier release would misread.
            self.record = self.record.model_copy(update={"format": FORMAT})
            self.store.write(_RECORD, checksummed_record(self.record))
        return step

    def roll_back(self, checkpoint_step: int) -> None:
        """Takes back what came after this checkpoint, so that it can be trained again."""
        self.checkpoints.remove_after(checkpoint_step)
        remove_logs_after(self.store, checkpoint_step)

    def discard(self) -> None:
        """Takes back the start of a run that has not trained yet."""
        for name in ("ray", "ray.log", _RECORD):
            self.store.remove(name)
        for pin in self.record.pins:
            with suppress(OSError):
                Store(pin.url).remove_files([self.note().name])

    def _marked(self, samples: Iterable[str] | None = None) -> pa.Table:
        tables = (marked(table) for _, table in self._files("selections"))
        if samples is not None:
            for name in missing_logs(self.store, "selections", self.step):
                say(f"{self.store.url(name)} is missing, so the steps that it held are left out.")
            is_wanted = pc.field("sample").isin(pa.array(samples, pa.string()))
            tables = (table.filter(is_wanted) for table in tables)
        return _joined(MARKED, tables).sort_by("step")

    def _datasets_with_texts(self, *places: Location) -> Iterator[Dataset]:
        for pin in _at_places(self.record.pins, places) if places else self.pins():
            if not (existing := versions(store := Store(pin.url))):
                say(f"The texts are null: {pin.url} is not a dataset. If it has moved, give `selections` its place.")
                continue
            if pin.version not in existing:
                say(f"Version {pin.version} is gone, so the texts are those that version {max(existing)} still has.")
            yield Dataset(store, read_manifest(store, pin.version if pin.version in existing else max(existing)))

    def _log(self, folder: str, schema: pa.Schema) -> pa.Table:
        self._check_whole(folder)
        return _joined(schema, (table for _, table in self._files(folder)))

    def _check_whole(self, folder: str) -> None:
        if missing := missing_logs(self.store, folder, self.step):
            raise PairloomError(
                f"{self.store.url(missing[0])} is missing; to do without its steps, "
                f"delete each {posixpath.basename(missing[0])} in this run"
            )

    def _files(self, folder: str) -> Iterator[tuple[str, pa.Table]]:
        # Rank by rank, so that the order within a step does not depend on when each rank began a new file.
        for name in sorted(self.store.names(folder), key=lambda name: name.rpartition("-")[2]):
            # A run that resumes takes back what it logged after its checkpoint.
            with suppress(FileNotFoundError):
                yield name, read_checked_table(self.store, name)


def _at_places(pins: Sequence[Pin], places: Sequence[Location]) -> list[Pin]:
    if len(places) != len(pins):
        raise UsageError(
            f"this run trains on {', '.join(pin.url for pin in pins)}: name as many datasets, in that order"
        )
    return [pin.model_copy(update={"url": os.fspath(place)}) for pin, place in zip(pins, places, strict=True)]


def _joined(schema: pa.Schema, tables: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables([schema.empty_table(), *tables], promote_options="permissive")


def is_run(store: Store) -> bool:
    return store.exists(_RECORD)


@contextmanager
def claimed(store: Store) -> Iterator[None]:
    """Held while a run is made or trained: two trainers would take back each other's logs and checkpoints."""
    with exclusive_lock(store):
        if any((others := leases(store, "train")).values()):
            killed = "" if store.is_local else f", or was until less than {EXPIRY_SECONDS} s ago"
            raise PairloomError(f"another `train` is at work on {store.url()}{killed}")
        store.remove_files(list(others))
        lease = Lease(store, "train")
    with lease:
        yield
        _note_the_end(store)


def _note_the_end(store: Store) -> None:
    """So that a finished run pins no version once its folder is gone. One that never announced itself stays unknown."""
    with suppress(PairloomError, OSError):
        run = open_run(store.url())
        for pin in run.pins():
            if (dataset := Store(pin.url)).exists((note := run.note(pin.version)).name):
                write_note(dataset, note)


def check_vacant(store: Store) -> None:
    """For a new run."""
    if store.fs.isfile(store.root):
        raise UsageError(f"--out {store.url()} is a file; a run is a folder")
    if set(store.names()) - {"leases"}:
        raise UsageError(f"--out {store.url()} is neither empty nor a run: it has no {_RECORD}")


def create_run(store: Store, record: RunRecord) -> Run:
    record = record.model_copy(update={"id": uuid.uuid4().hex})
    store.write(_RECORD, checksummed_record(record), exclusive=True)
    return Run(store, record)


def open_run(url: str | os.PathLike[str]) -> Run:
    """Opens a training run, finished or not."""
    store = Store(url)
    if not is_run(store):
        raise PairloomError(f"{store.url()} is not a run: it has no {_RECORD}")
    return Run(store, read_checked_record(store, _RECORD, RunRecord, FORMAT))


class Trace(NamedTuple):
    """A dataset's note of a run, and what is found where it points."""

    name: str
    note: RunNote
    run: Run | None
    problem: str = ""


def traced_runs(dataset: Store) -> list[Trace]:
    traces = []
    for name in note_names(dataset):
        # A note that cannot be read goes by its own location.
        note = RunNote(run=dataset.url(name))
        try:
            note = read_note(dataset, name)
            traces.append(Trace(name, note, _noted_run(dataset, note)))
        except (PairloomError, OSError) as error:
            traces.append(Trace(name, note, None, str(error)))
    return traces


def _noted_run(dataset: Store, note: RunNote) -> Run:
    if not is_run(Store(note.run)):
        raise PairloomError("it is no longer there")
    record = (run := open_run(note.run)).record
    is_same = record.id == note.id and note.version in (None, *(pin.version for pin in record.pins))
    if not (is_same and (record.id or _may_train_on(record, dataset))):
        raise PairloomError("another run has taken its folder")
    return run


def _may_train_on(record: RunRecord, dataset: Store) -> bool:
    """The dataset may have moved, and `gc` may have removed the version."""
    if record.dataset_version in (existing := versions(dataset)):
        return read_manifest(dataset, record.dataset_version).identity == record.dataset_digest
    return record.dataset_version < max(existing, default=0)


def known_runs(store: Store) -> tuple[dict[str, Run], dict[str, str]]:
    """The runs that have announced themselves and can be read, and why each of the others cannot be."""
    traces = traced_runs(store)
    found = {trace.note.run: trace.run for trace in traces if trace.run}
    return found, {trace.note.run: trace.problem for trace in traces if not trace.run}
