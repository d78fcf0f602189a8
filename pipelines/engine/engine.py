"""Runs a job's stages, chained into Beam pipelines, with progress and timing."""

import json
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import loky

from pairloom.curation.core import credentials
from pairloom.curation.core.errors import UsageError
from pairloom.curation.core.store import SCRATCH, Store
from pairloom.pipelines.engine import routing
from pairloom.pipelines.engine.calls import Cargo, steps_of
from pairloom.pipelines.engine.cluster import Cluster, WorkerLost
from pairloom.pipelines.engine.failures import unmarked
from pairloom.pipelines.engine.meters import showing_progress
from pairloom.pipelines.engine.parcels import require_all
from pairloom.pipelines.engine.processes import WorkerPool
from pairloom.pipelines.engine.spool import Spool, new_spool
from pairloom.pipelines.engine.stage import Hints, Memo, Stage
from pairloom.pipelines.engine.work import PoolWork, Results, StoredWork

LOCAL = "local"
_LOCAL_NAMES = (LOCAL, "direct", "directrunner", "fnapi", "fnapirunner")
_MODEL_ACCELERATOR = "--model_accelerator"


@dataclass(frozen=True, kw_only=True)
class Runner:
    name: str = LOCAL
    workers: int | None = None
    options: Sequence[str] = ()
    """Beam pipeline options, for runners other than the local one."""
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise UsageError(f"--workers {self.workers}: use 1 or more")
        if self.is_local and self.options:
            raise UsageError("Beam options need a --runner other than the local one")
        if self.scheduler and not self.is_dask:
            raise UsageError("--scheduler needs --runner dask")

    @property
    def is_dask(self) -> bool:
        return self.name.lower() in ("dask", "daskrunner")

    @property
    def address(self) -> str | None:
        """Of the Dask scheduler, which Beam's own option can name too."""
        return self.scheduler or self._option("--dask_client_address")

    @property
    def is_local(self) -> bool:
        return self.name.lower() in _LOCAL_NAMES

    @property
    def beam_options(self) -> list[str]:
        return [option for option in self.options if option.partition("=")[0] != _MODEL_ACCELERATOR]

    def resource_hints(self, hints: Hints) -> dict[str, str]:
        """By Beam's names."""
        named = {
            "min_ram": f"{hints.memory_gb}GB" if hints.memory_gb else None,
            "accelerator": self._option(_MODEL_ACCELERATOR) if hints.accelerator else None,
        }
        return {name: value for name, value in named.items() if value}

    def _option(self, name: str) -> str | None:
        return dict(option.partition("=")[::2] for option in self.options).get(name)


class Usage(NamedTuple):
    stage: Stage
    step: str
    counts: Counter[str]


class Engine:
    def __init__(self, store: Store, runner: Runner, preload: str) -> None:
        """Workers import the module `preload` while the driver is importing Beam."""
        self.store = store
        self.workers = runner.workers or loky.cpu_count()
        self.seconds: dict[str, float] = {}
        self.usage: list[Usage] = []
        """Of each step that the local runner has run."""
        self.pipelines = 0
        """How many it has run."""
        self.scratch = f"{SCRATCH}/{uuid.uuid4().hex}"
        """A folder of the store that lasts as long as the engine."""
        self._runner = runner
        self._pool: WorkerPool | None = None
        self._spool: Spool | None = None
        self._cluster: Cluster | None = None
        with ExitStack() as stack:
            stack.callback(store.remove, self.scratch)
            if runner.is_local:
                self._spool = stack.enter_context(new_spool())
                self._pool = stack.enter_context(closing(WorkerPool(self.workers, preload, self._spool)))
            elif runner.is_dask:
                self._cluster = stack.enter_context(closing(Cluster(runner.address, self.workers)))
                self._cluster.check_workers(store, f"{self.scratch}/probe")
                self.workers = runner.workers or self._cluster.threads
            else:
                from pairloom.pipelines.engine.runners import check_runner

                check_runner(runner.name)
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def buckets(self, rows: int) -> int:
        """How many ways to split a shuffle. No result may depend on it."""
        return routing.bucket_count(rows, self.workers)

    def run(
        self,
        title: str,
        tasks: Sequence[Any],
        *functions: Callable[..., Any],
        total: int,
        unit: str = "pairs",
        hints: Hints | None = None,
    ) -> list[Any]:
        """Runs one stage as a pipeline."""
        return self.chain(tasks, Stage(title, functions, total=total, unit=unit, hints=hints))

    def scratch_name(self) -> str:
        return f"{self.scratch}/{uuid.uuid4().hex}"

    def memo(self) -> Memo:
        return Memo(self.store, self.scratch_name())

    def chain(self, tasks: Sequence[Any], *stages: Stage) -> list[Any]:
        """Runs the stages as one pipeline, and returns the last one's results, which must be JSON, in key order.

        If the first stage has a plan, that takes `tasks`.
        """
        while stages and not tasks and not stages[0].plan:
            stages = stages[1:]
        if not stages:
            return []
        from pairloom.pipelines.engine import runners

        started, tasks = time.monotonic(), [list(tasks)] if stages[0].plan else tasks
        steps = steps_of(stages, len(tasks), self.workers, self._spool)
        titles = ", ".join(dict.fromkeys(stage.title for stage in stages))
        self.pipelines += 1
        # Fused stages run at the same time, so each gets the share of the time that its calls took.
        shares: dict[str, float] = defaultdict(float)
        at_start = self._cluster.addresses if self._cluster else set()
        try:
            if self._pool and self._spool:
                work = PoolWork(self._pool, tasks, steps)
                with showing_progress(stages, lambda stage: work.meters[stage].total):
                    runners.run_locally(stages, work, self.workers)
                self._spool.clear()
                results = work.results
                for step, used in zip(steps, work.usage, strict=True):
                    self.usage.append(Usage(stages[step.stage], step.name, used))
                    # A stage that has planned no task is not timed.
                    if used and step.gives is not Cargo.TASKS:
                        shares[stages[step.stage].title] += used["seconds"]
            else:
                stored = StoredWork(self.store, self.scratch_name(), tasks, steps)
                results, shares[titles] = self._run_elsewhere(stages, stored), 1
            require_all(titles, len(tasks), (check for check, _ in results.values()))
        except Exception as error:
            cause = unmarked(error) or error
            if self._cluster and (left := self._cluster.addresses) and (lost := at_start - left):
                raise WorkerLost(f"{titles} failed after the cluster lost {min(lost)}: {cause}") from cause
            raise cause from None
        seconds, whole = time.monotonic() - started, sum(shares.values())
        for title, share in shares.items():
            self.seconds[title] = self.seconds.get(title, 0) + seconds * share / whole
        return [json.loads(result) for _, (_, result) in sorted(results.items()) if result]

    def _run_elsewhere(self, stages: Sequence[Stage], work: StoredWork) -> Results:
        from pairloom.pipelines.engine import runners

        runner, finished = self._runner, False
        # The workers do not note their last counts.
        with showing_progress(stages, lambda stage: stages[stage].total if finished else work.count_done[stage]()):
            if self._cluster:
                with self._cluster.lending(work.folder, credentials.given()):
                    runners.run_on_dask(self._cluster.address, runner.beam_options, stages, work, self.workers)
            else:
                hints = [runner.resource_hints(stage.hints or Hints()) for stage in stages]
                runners.run_on(runner.name, runner.beam_options, stages, work, hints)
            finished = True
        return work.read_results()
