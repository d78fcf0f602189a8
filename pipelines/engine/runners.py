"""Builds the one shape of Beam pipeline that jobs use, and hands it to a runner."""

import logging
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from typing import Any

from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.pipelines.engine.failures import MARK
from pairloom.pipelines.engine.fitness import objection_to
from pairloom.pipelines.engine.parcels import Element, Parcel
from pairloom.pipelines.engine.work import PoolWork, StoredStep, StoredTasks, StoredWork

# Importing Beam warns, on the root logger, about cloud clients that no job uses.
logging.disable(logging.WARNING)
try:
    import apache_beam as beam
    from apache_beam.metrics import Metrics
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners import create_runner
finally:
    logging.disable(logging.NOTSET)

# The local runner deals elements out in advance. More bundles than workers lets a free worker take the next.
_BUNDLES_PER_WORKER = 3
_DASK_PARTITIONS_PER_THREAD = 4, 32
_DASK_RUNNER = "apache_beam.runners.dask.dask_runner.DaskRunner"
_HOW_TO_INSTALL = (
    "give the workers an image that has it (--beam-option sdk_container_image=IMAGE), "
    "or its wheel (--beam-option extra_package=WHEEL)"
)

# Beam copies a DoFn by pickling it, so a local one finds its work here.
_local: dict[str, PoolWork] = {}


class ListLocalTasks(beam.DoFn):
    def __init__(self, name: str) -> None:
        self._name = name

    def process(self, _: bytes) -> Iterator[Element]:
        yield from _local[self._name].task_elements()


class RunLocalStep(beam.DoFn):
    def __init__(self, name: str, number: int) -> None:
        self._name, self._number = name, number

    def process(self, element: tuple[str, Iterable[Parcel]]) -> Iterator[Element]:
        yield from _local[self._name].call(self._number, element[0], list(element[1]))


class ListStoredTasks:
    def __init__(self, tasks: StoredTasks, lanes: int | None) -> None:
        """With `lanes`, each input is the number of one, and the tasks come out as a shuffle would give them."""
        self._tasks, self._lanes = tasks, lanes

    def process(self, lane: Any) -> Iterable[Any]:
        if self._lanes is None:
            return self._tasks.elements(0, 1)
        return ((key, [parcel]) for key, parcel in self._tasks.elements(lane, self._lanes))

    def finish_bundle(self) -> None:
        pass


class RunStoredStep:
    def __init__(self, step: StoredStep, unit: str) -> None:
        self._step, self._unit = step, unit

    def process(self, element: tuple[str, Iterable[Parcel]]) -> list[Element]:
        elements, done = self._step.call(element[0], list(element[1]))
        sizes = [len(parcel[1]) for _, parcel in elements if parcel[1]]
        for name, count in {"calls": 1, self._unit: done, "blocks": len(sizes), "block_bytes": sum(sizes)}.items():
            Metrics.counter("pairloom", name).inc(count)
        return elements

    def finish_bundle(self) -> None:
        self._step.write_results()


def check_runner(name: str) -> None:
    try:
        create_runner(name)
    except (ValueError, ImportError) as error:
        raise UsageError(f"--runner {name} cannot be used: {' '.join(str(error).split())}") from None


def run_locally(title: str, work: PoolWork, workers: int) -> None:
    # Failures are reported once, by us; Beam would log each with its traceback.
    logging.getLogger("apache_beam").setLevel(logging.CRITICAL)
    bundles = min(workers * _BUNDLES_PER_WORKER, max(len(work.tasks), workers))
    options = [f"--direct_num_workers={bundles}", "--direct_running_mode=in_memory"]
    _local[name := uuid.uuid4().hex] = work
    steps = [(step.name, beam.ParDo(RunLocalStep(name, step.number))) for step in work.steps]
    try:
        # Named in full: Beam's default runner first tries to download a program.
        _finish("FnApiRunner", _pipeline("FnApiRunner", options, title, ListLocalTasks(name), steps))
    except Exception as error:
        raise work.pool.failure or error from None
    # After an interrupt the entry stays, so that leftover bundles meet the closed pool.
    del _local[name]


def run_on_dask(address: str, options: Sequence[str], title: str, unit: str, work: StoredWork, threads: int) -> None:
    # A shuffle there has as many partitions as its input, so a job with few tasks has some empty ones.
    least, most = (threads * factor for factor in _DASK_PARTITIONS_PER_THREAD)
    lanes = min(max(work.tasks.count, least if len(work.steps) > 1 else 1), most)
    options = [f"--dask_client_address={address}", f"--dask_npartitions={lanes}", *options]
    result = _stored_pipeline(_DASK_RUNNER, options, title, unit, work, {}, lanes).run()
    # The runner opens a client for each pipeline and never closes it. Closing also cancels what is left of a failure.
    with closing(result.client):
        try:
            # Its own `wait_until_finish` takes work that was cancelled, as by a restart of the cluster, for done.
            result.client.gather(result.futures)
        except CancelledError:
            raise PairloomError("the Dask cluster cancelled a pipeline; the same command goes on from there") from None


def run_on(
    runner: str, options: Sequence[str], title: str, unit: str, work: StoredWork, hints: Mapping[str, str]
) -> None:
    _finish(runner, _stored_pipeline(runner, options, title, unit, work, hints, None))


def _finish(runner: str, pipeline: Any) -> None:
    # Some runners report a failed or cancelled job by its state alone.
    if (state := pipeline.run().wait_until_finish()) not in ("DONE", None):
        raise PairloomError(f"a pipeline on {runner} ended as {state}; the same command goes on from there")


def _stored_pipeline(
    runner: str,
    options: Sequence[str],
    title: str,
    unit: str,
    work: StoredWork,
    hints: Mapping[str, str],
    lanes: int | None,
) -> Any:
    store = work.shelf.store
    check = store.url(), objection_to(store, work.shelf.name(0), _HOW_TO_INSTALL)
    steps = [
        (name, beam.ParDo(_on_fit_workers(RunStoredStep(step, unit), *check)).with_resource_hints(**hints))
        for name, step in work.steps
    ]
    return _pipeline(runner, options, title, _on_fit_workers(ListStoredTasks(work.tasks, lanes), *check), steps, lanes)


def _on_fit_workers(inner: ListStoredTasks | RunStoredStep, url: str, objection: Callable[[], str | None]) -> Any:
    """Checks every worker, also one that joins late, and needs no pipeline of its own for that."""
    pickled = pickle.dumps(inner)

    # Defined here, so that it travels by value and loads nothing of pairloom before the check.
    class OnFitWorker(beam.DoFn):
        def setup(self) -> None:
            if problem := objection():
                raise RuntimeError(MARK.format(f"a worker cannot work on {url}: {problem}".encode().hex()))

        def start_bundle(self) -> None:
            self._inner = pickle.loads(pickled)

        def process(self, element: Any) -> Iterator[Any]:
            yield from self._inner.process(element)

        def finish_bundle(self) -> None:
            self._inner.finish_bundle()

    return OnFitWorker()


def _pipeline(
    runner: str,
    options: Sequence[str],
    title: str,
    list_tasks: Any,
    steps: Sequence[tuple[str, Any]],
    lanes: int | None = None,
) -> Any:
    """One line of steps without tags or branches, which some runners get silently wrong."""
    pipeline = beam.Pipeline(runner=runner, options=PipelineOptions(list(options)))
    elements = pipeline | f"{title}: start" >> (beam.Create(range(lanes)) if lanes else beam.Impulse())
    elements |= f"{title}: list tasks" >> beam.ParDo(list_tasks)
    for number, (name, transform) in enumerate(steps, 1):
        # The first shuffle spreads the tasks over the workers, unless lanes have done so.
        if number > 1 or not lanes:
            elements |= f"{title}: shuffle {number}" >> beam.GroupByKey()
        elements |= f"{title}: {number} {name}" >> transform
    return pipeline
