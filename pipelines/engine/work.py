"""What a pipeline's transforms do, on this machine or on a cluster, and how the results come back. No Beam here."""

import json
import pickle
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pairloom.curation.core import credentials, roots, tally
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.store import Store
from pairloom.pipelines.engine import passwords
from pairloom.pipelines.engine.calls import Cargo, Step, marking_failures
from pairloom.pipelines.engine.failures import marked
from pairloom.pipelines.engine.meters import Meter, listening, noted_total, noting_meter
from pairloom.pipelines.engine.parcels import Element, Parcel, task_element
from pairloom.pipelines.engine.processes import WorkerPool
from pairloom.pipelines.engine.shelf import Shelf, ShelfWriter, Span, cached

Results = dict[str, tuple[int, str]]
"""Each last key's check number, and its result as JSON. A repeated call replaces the first."""

_RESULTS_PER_FILE = 10_000


def _as_results(elements: Sequence[Element]) -> Results:
    return {key: (check, content.decode()) for key, (_, content, check, _) in elements}


def _metered(step: Step, *arguments: Any) -> tuple[list[Element], dict[str, float]]:
    """A worker makes one call at a time."""
    started, before = time.perf_counter(), tally.total()
    elements = step(*arguments)
    return elements, {"calls": 1, "seconds": time.perf_counter() - started, **(tally.total() - before)}


class PoolWork:
    """Everything stays in the driver's memory, and reaches the workers through their pipes."""

    def __init__(self, pool: WorkerPool, tasks: Sequence[Any], steps: Sequence[Step]) -> None:
        self.pool, self.tasks, self.steps = pool, tasks, steps
        self.results: Results = {}
        self.meters = [Meter() for _ in range(steps[-1].stage + 1)]
        self.usage = [Counter[str]() for _ in steps]
        """For each step: its calls, their seconds, and what they added to the tally."""
        self._lock = threading.Lock()
        self._whole_urls = credentials.given()

    def task_elements(self) -> Iterator[Element]:
        return (task_element(number, len(self.tasks), pickle.dumps(task)) for number, task in enumerate(self.tasks))

    def call(self, number: int, key: str, parcels: list[Parcel]) -> list[Element]:
        # A copy, so that no two calls share a function's state.
        step = replace(self.steps[number])
        if step.takes is Cargo.RESULTS and step.spool:
            # Every step before a plan has ended.
            step.spool.clear()
        elements = self._call_worker(step, key, parcels) if step.has_work(parcels) else step.passed_on(key, parcels)
        if step.last:
            self.results.update(_as_results(elements))
        return [] if step.last else elements

    def _call_worker(self, step: Step, key: str, parcels: list[Parcel]) -> list[Element]:
        try:
            with listening(self.meters[step.stage].add):
                elements, used = self.pool.call(_metered, step, key, parcels, self._whole_urls)
        except (PairloomError, RuntimeError) as error:
            self.pool.fail(marked(error) if isinstance(error, PairloomError) else error)
            raise
        with self._lock:
            self.usage[step.number].update(used)
        return elements


@dataclass(frozen=True)
class StoredTasks:
    shelf: Shelf
    index: Span
    count: int
    limit: roots.Roots | None

    def elements(self, lane: int, lanes: int) -> Iterator[Element]:
        """One of so many equal parts. An element says where its task is, and the worker that gets it reads it."""
        start, stop = (self.count * edge // lanes for edge in (lane, lane + 1))
        with roots.applied(self.limit), marking_failures():
            spans = list(self.shelf.task_spans(self.index, start, stop))
        return (task_element(number, self.count, pickle.dumps(span)) for number, span in enumerate(spans, start))


class StoredStep:
    """Each bundle has a copy of its own, which gathers the bundle's results."""

    def __init__(self, shelf: Shelf, span: Span, folder: str) -> None:
        self._shelf, self._span, self._folder, self._limit = shelf, span, folder, roots.current()
        self._results: Results = {}

    @cached_property
    def _loaded(self) -> tuple[Step, list[str]]:
        return pickle.loads(cached(self._shelf, self._span))

    def call(self, key: str, parcels: list[Parcel]) -> tuple[list[Element], int]:
        """Also gives the units of progress that the call made."""
        with roots.applied(self._limit), marking_failures():
            step, protected = self._loaded
            whole_urls = passwords.whole_urls(self._folder, protected)
            if step.number == 0:
                parcels = [
                    (tag, self._shelf.read(pickle.loads(at)), check, weight) for tag, at, check, weight in parcels
                ]
        own, process = Meter(), noting_meter(self._shelf.store, f"{self._folder}/progress/{step.stage}")

        def count(units: int) -> None:
            own.add(units)
            process.add(units)

        with listening(count):
            elements = step(key, parcels, whole_urls)
        if not step.last:
            return elements, own.total
        self._results.update(_as_results(elements))
        if len(self._results) >= _RESULTS_PER_FILE:
            self.write_results()
        return [], own.total

    def write_results(self) -> None:
        if self._results:
            with roots.applied(self._limit), marking_failures():
                self._shelf.store.write_note(f"{self._folder}/results/{uuid.uuid4().hex}", json.dumps(self._results))
            self._results = {}


class StoredWork:
    """Writes the tasks and steps into a folder of the store. Its `tasks` and `steps` are small enough for a graph."""

    def __init__(self, store: Store, folder: str, tasks: Sequence[Any], steps: Sequence[Step]) -> None:
        self.folder, self.shelf = folder, Shelf(store, f"{folder}/work")
        self.count_done = [noted_total(store, f"{folder}/progress/{stage}") for stage in range(steps[-1].stage + 1)]
        writer, protected = ShelfWriter(self.shelf), sorted(credentials.given())
        self.steps = [(step, StoredStep(self.shelf, writer.add((step, protected)), folder)) for step in steps]
        self.tasks = StoredTasks(self.shelf, writer.add_tasks(tasks), len(tasks), roots.current())
        writer.finish()

    def read_results(self) -> Results:
        notes = self.shelf.store.read_notes(f"{self.folder}/results")
        return {key: (check, result) for note in notes for key, (check, result) in json.loads(note).items()}
