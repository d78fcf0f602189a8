"""Builds the one shape of Beam pipeline that jobs use, and hands it to a runner."""

import logging
import pickle
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from typing import Any

from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.pipelines.engine.processes import WorkerPool
from pairloom.pipelines.engine.steps import Step, marked

# Importing Beam warns, on the root logger, about cloud clients that no job uses.
logging.disable(logging.WARNING)
try:
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners import create_runner
finally:
    logging.disable(logging.NOTSET)

# The local runner deals elements out in advance. More bundles than workers lets a free worker take the next.
_BUNDLES_PER_WORKER = 3
_DASK_PARTITIONS_PER_THREAD = 4, 32
_DASK_RUNNER = "apache_beam.runners.dask.dask_runner.DaskRunner"

# Beam copies a DoFn by pickling it, so a local one finds its job's pool here.
_pools: dict[str, WorkerPool] = {}


class RunStep(beam.DoFn):
    def __init__(self, step: Step) -> None:
        self._step = step

    def process(self, element: tuple[str, Iterable[tuple[str, bytes]]]) -> Iterator[tuple[str, tuple[str, bytes]]]:
        key, values = element[0], list(element[1])
        if not values:
            return
        pool = _pools.get(self._step.scratch)
        if pool is None:
            yield from self._step(key, values)
            return
        try:
            yield from pool.call(self._step, key, values)
        except (PairloomError, RuntimeError) as error:
            pool.fail(marked(error) if isinstance(error, PairloomError) else error)
            raise


def check_runner(name: str) -> None:
    try:
        create_runner(name)
    except (ValueError, ImportError) as error:
        raise UsageError(f"--runner {name} cannot be used: {' '.join(str(error).split())}") from None


def run_locally(tasks: Sequence[Any], steps: Sequence[Step], pool: WorkerPool, workers: int) -> None:
    # Failures are reported once, by us; Beam would log each with its traceback.
    logging.getLogger("apache_beam").setLevel(logging.CRITICAL)
    bundles = min(workers * _BUNDLES_PER_WORKER, max(len(tasks), workers))
    _pools[steps[0].scratch] = pool
    try:
        # Named in full: Beam's default runner first tries to download a program.
        run_on("FnApiRunner", [f"--direct_num_workers={bundles}", "--direct_running_mode=in_memory"], tasks, steps)
    except Exception as error:
        raise pool.failure or error from None
    # After an interrupt the entry stays, so that leftover bundles meet the closed pool and do not run here.
    del _pools[steps[0].scratch]


def run_on_dask(
    address: str, options: Sequence[str], tasks: Sequence[Any], steps: Sequence[Step], threads: int
) -> None:
    # A shuffle there has as many partitions as its input, so a job with few tasks is padded with empty ones.
    least, most = (threads * factor for factor in _DASK_PARTITIONS_PER_THREAD)
    partitions = min(max(len(tasks), least if len(steps) > 1 else 1), most)
    options = [f"--dask_client_address={address}", f"--dask_npartitions={partitions}", *options]
    grouped = [(key, [task]) for key, task in _numbered(tasks)] + [("", [])] * (partitions - len(tasks))
    result = _pipeline(_DASK_RUNNER, options, beam.Create(grouped), steps).run()
    # The runner opens a client for each pipeline and never closes it. Closing also cancels what is left of a failure.
    with closing(result.client):
        try:
            # Its own `wait_until_finish` takes work that was cancelled, as by a restart of the cluster, for done.
            result.client.gather(result.futures)
        except CancelledError:
            raise PairloomError("the Dask cluster cancelled a pipeline; the same command goes on from there") from None


def run_on(runner: str, options: Sequence[str], tasks: Sequence[Any], steps: Sequence[Step]) -> None:
    # Grouping spreads the tasks over the workers, as Create's own reshuffle would, with fewer transforms to start.
    start = beam.Create(_numbered(tasks), reshuffle=False) | beam.GroupByKey()
    # Some runners report a failed or cancelled job by its state alone.
    if (state := _pipeline(runner, options, start, steps).run().wait_until_finish()) not in ("DONE", None):
        raise PairloomError(f"a pipeline on {runner} ended as {state}; the same command goes on from there")


def _numbered(tasks: Sequence[Any]) -> list[tuple[str, tuple[str, bytes]]]:
    return [(f"{n:09}", ("task", pickle.dumps(task))) for n, task in enumerate(tasks)]


def _pipeline(runner: str, options: Sequence[str], start: Any, steps: Sequence[Step]) -> Any:
    """One line of steps without tags or branches, which some runners get silently wrong."""
    pipeline = beam.Pipeline(runner=runner, options=PipelineOptions(list(options)))
    elements = pipeline | "Tasks" >> start
    for index, step in enumerate(steps):
        if index:
            elements |= f"Shuffle{index}" >> beam.GroupByKey()
        elements |= f"Step{index}" >> beam.ParDo(RunStep(step))
    return pipeline
