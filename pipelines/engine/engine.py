"""Runs a job's stages, each as one Beam pipeline, with progress and timing."""

import json
import math
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

import loky

from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.curation.core.progress import progress_bar
from pairloom.curation.core.store import SCRATCH, Store
from pairloom.pipelines.engine.cluster import Cluster
from pairloom.pipelines.engine.processes import WorkerPool
from pairloom.pipelines.engine.spool import Spool, new_spool
from pairloom.pipelines.engine.steps import Step, unmarked

LOCAL = "local"
_LOCAL_NAMES = (LOCAL, "direct", "directrunner", "fnapi", "fnapirunner")
_ROWS_PER_BUCKET = 250_000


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
        options = dict(option.partition("=")[::2] for option in self.options)
        return self.scheduler or options.get("--dask_client_address")

    @property
    def is_local(self) -> bool:
        return self.name.lower() in _LOCAL_NAMES


class Engine:
    def __init__(self, store: Store, runner: Runner, preload: str) -> None:
        """Workers import the module `preload` while the driver is importing Beam."""
        self.store = store
        self.workers = runner.workers or loky.cpu_count()
        self.seconds: dict[str, float] = {}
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
        return self.workers * max(1, math.ceil(rows / _ROWS_PER_BUCKET / self.workers))

    def run(
        self, title: str, tasks: Sequence[Any], *functions: Callable[..., Any], total: int, unit: str = "pairs"
    ) -> list[Any]:
        """Runs a line of steps with a shuffle between each two, and returns the last one's results in key order.

        The first function takes a task. Each later one takes a key and its tables by tag, with rows in no fixed order.
        The last returns a small JSON value; the others yield Blocks. Any call may be repeated after a crash.
        """
        if not tasks:
            return []
        from pairloom.pipelines.engine import runners

        started = time.monotonic()
        scratch = f"{self.scratch}/{uuid.uuid4().hex}"
        last, spool = len(functions) - 1, self._spool
        steps = [Step(function, self.store, scratch, n == 0, n == last, spool) for n, function in enumerate(functions)]
        try:
            with self._showing_progress(f"{scratch}/progress", title, total, unit):
                if self._pool:
                    runners.run_locally(tasks, steps, self._pool, self.workers)
                elif self._cluster:
                    runners.run_on_dask(self._cluster.address, self._runner.options, tasks, steps, self.workers)
                else:
                    runners.run_on(self._runner.name, self._runner.options, tasks, steps)
        except Exception as error:
            raise unmarked(error) or error from None
        if spool:
            spool.clear()
        results = dict(json.loads(note) for note in self.store.read_notes(f"{scratch}/results"))
        if not last and len(results) != len(tasks):
            raise PairloomError(f"{title}: {self.store.url()} lists {len(results)} of its {len(tasks)} results")
        self.seconds[title] = self.seconds.get(title, 0) + time.monotonic() - started
        return [results[key] for key in sorted(results)]

    @contextmanager
    def _showing_progress(self, folder: str, title: str, total: int, unit: str) -> Iterator[None]:
        finished = threading.Event()

        def follow() -> None:
            with progress_bar(title, total, unit) as bar:
                while True:
                    ending = finished.wait(1)
                    # If the store has failed, the stage will say so.
                    with suppress(Exception):
                        done = sum(map(int, self.store.read_notes(folder)))
                        # The total is an estimate, and a task that is repeated counts twice.
                        bar.total = max(total, done)
                        bar.update(done - bar.n)
                    if ending:
                        return

        follower = threading.Thread(target=follow, daemon=True)
        follower.start()
        try:
            yield
        finally:
            finished.set()
            follower.join()
