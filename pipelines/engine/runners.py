"""Builds the one shape of Beam pipeline that jobs use, and hands it to a runner."""

import logging
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from typing import Any

from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.pipelines.engine.calls import Cargo, Step
from pairloom.pipelines.engine.failures import MARK
from pairloom.pipelines.engine.fitness import objection_to
from pairloom.pipelines.engine.parcels import Element, Parcel
from pairloom.pipelines.engine.routing import bucket_count
from pairloom.pipelines.engine.stage import Stage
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
_NUDGE_SECONDS = 10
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

    def process(self, element: tuple[str, Any]) -> Iterator[Element]:
        work = _local[self._name]
        yield from work.call(self._number, element[0], _parcels(element[1], work.steps[self._number].takes))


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
    def __init__(self, step: StoredStep, unit: str, takes: Cargo) -> None:
        self._step, self._unit, self._takes = step, unit, takes

    def process(self, element: tuple[str, Any]) -> list[Element]:
        elements, done = self._step.call(element[0], _parcels(element[1], self._takes))
        sizes = [len(parcel[1]) for _, parcel in elements if parcel[1]]
        for name, count in {"calls": 1, self._unit: done, "blocks": len(sizes), "block_bytes": sum(sizes)}.items():
            Metrics.counter("pairloom", name).inc(count)
        return elements

    def finish_bundle(self) -> None:
        self._step.write_results()


def _parcels(value: Any, takes: Cargo) -> list[Parcel]:
    """Only a shuffle groups them."""
    return [value] if takes is Cargo.TASK else list(value)


def _expected_tasks(stages: Sequence[Stage], tasks: int, workers: int) -> int:
    planned = [stage.planned_tasks or bucket_count(stage.total, workers) for stage in stages if stage.plan]
    return max([tasks, *planned])


def check_runner(name: str) -> None:
    try:
        create_runner(name)
    except (ValueError, ImportError) as error:
        raise UsageError(f"--runner {name} cannot be used: {' '.join(str(error).split())}") from None


def run_locally(stages: Sequence[Stage], work: PoolWork, workers: int) -> None:
    # Failures are reported once, by us; Beam would log each with its traceback.
    logging.getLogger("apache_beam").setLevel(logging.CRITICAL)
    bundles = min(workers * _BUNDLES_PER_WORKER, max(_expected_tasks(stages, len(work.tasks), workers), workers))
    options = [f"--direct_num_workers={bundles}", "--direct_running_mode=in_memory"]
    _local[name := uuid.uuid4().hex] = work
    steps = [(step, beam.ParDo(RunLocalStep(name, step.number))) for step in work.steps]
    try:
        # Named in full: Beam's default runner first tries to download a program.
        _finish("FnApiRunner", _pipeline("FnApiRunner", options, stages, ListLocalTasks(name), steps))
    except Exception as error:
        raise work.pool.failure or error from None
    # After an interrupt the entry stays, so that leftover bundles meet the closed pool.
    del _local[name]


def run_on_dask(address: str, options: Sequence[str], stages: Sequence[Stage], work: StoredWork, threads: int) -> None:
    # A shuffle there has as many partitions as its input, so a job with few tasks has some empty ones.
    least, most = (threads * factor for factor in _DASK_PARTITIONS_PER_THREAD)
    lanes = min(max(_expected_tasks(stages, work.tasks.count, threads), least if len(work.steps) > 1 else 1), most)
    options = [f"--dask_client_address={address}", f"--dask_npartitions={lanes}", *options]
    result = _stored_pipeline(_DASK_RUNNER, options, stages, work, [{}] * len(stages), lanes).run()
    # The runner opens a client for each pipeline and never closes it. Closing also cancels what is left of a failure.
    with closing(result.client):
        try:
            _wait_nudging(result.client, result.futures)
            # Its own `wait_until_finish` takes work that was cancelled, as by a restart of the cluster, for done.
            result.client.gather(result.futures)
        except CancelledError:
            raise PairloomError("the Dask cluster cancelled a pipeline; the same command goes on from there") from None


def _wait_nudging(client: Any, futures: Sequence[Any]) -> None:
    """After losing a worker, Dask can leave tasks queued beside idle workers until another task arrives."""
    for future in futures:
        while not future.done():
            try:
                future.exception(_NUDGE_SECONDS)
            except TimeoutError:
                client.submit(int, pure=False)


def run_on(
    runner: str, options: Sequence[str], stages: Sequence[Stage], work: StoredWork, hints: Sequence[Mapping[str, str]]
) -> None:
    _finish(runner, _stored_pipeline(runner, options, stages, work, hints, None))


def _finish(runner: str, pipeline: Any) -> None:
    # Some runners report a failed or cancelled job by its state alone.
    if (state := pipeline.run().wait_until_finish()) not in ("DONE", None):
        raise PairloomError(f"a pipeline on {runner} ended as {state}; the same command goes on from there")


def _stored_pipeline(
    runner: str,
    options: Sequence[str],
    stages: Sequence[Stage],
    work: StoredWork,
    hints: Sequence[Mapping[str, str]],
    lanes: int | None,
) -> Any:
    store = work.shelf.store
    check = store.url(), objection_to(store, work.shelf.name(0), _HOW_TO_INSTALL)
    steps = []
    for step, stored in work.steps:
        transform = beam.ParDo(_on_fit_workers(RunStoredStep(stored, stages[step.stage].unit, step.takes), *check))
        # A plan needs no accelerator, even if its stage does.
        steps.append((step, transform.with_resource_hints(**{} if step.gives is Cargo.TASKS else hints[step.stage])))
    return _pipeline(runner, options, stages, _on_fit_workers(ListStoredTasks(work.tasks, lanes), *check), steps, lanes)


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
    stages: Sequence[Stage],
    list_tasks: Any,
    steps: Sequence[tuple[Step, Any]],
    lanes: int | None = None,
) -> Any:
    """One line of steps without tags or branches, which some runners get silently wrong."""
    pipeline = beam.Pipeline(runner=runner, options=PipelineOptions(list(options)))
    title = stages[0].title
    elements = pipeline | f"{title}: start" >> (beam.Create(range(lanes)) if lanes else beam.Impulse())
    elements |= f"{title}: list tasks" >> beam.ParDo(list_tasks)
    for step, transform in steps:
        title, number = stages[step.stage].title, step.number + 1
        # The first shuffle spreads the tasks over the workers, unless lanes have done so.
        if step.takes is not Cargo.TASK and (step.number or not lanes):
            elements |= f"{title}: shuffle {number}" >> beam.GroupByKey()
        elements |= f"{title}: {number} {step.name}" >> transform
    return pipeline
