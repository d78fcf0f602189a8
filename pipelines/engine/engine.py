"""Runs a job's stages, each as one Beam pipeline, with progress and timing."""

import json
import math
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import loky

from pairloom.curation.errors import UsageError
from pairloom.curation.progress import progress_bar
from pairloom.curation.storage import Store
from pairloom.pipelines.engine.processes import WorkerPool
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

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise UsageError(f"--workers {self.workers}: use 1 or more")
        if self.is_local and self.options:
            raise UsageError("Beam options need a --runner other than the local one")

    @property
    def is_local(self) -> bool:
        return self.name.lower() in _LOCAL_NAMES


class Engine:
    def __init__(self, store: Store, runner: Runner, preload: str) -> None:
        """Workers import the module `preload` while the driver is importing Beam."""
        self.store = store
        self.workers = runner.workers or loky.cpu_count()
        self.seconds: dict[str, float] = {}
        self._runner = runner
        self._scratch = f"staging/jobs/{uuid.uuid4().hex}"
        self._pool = WorkerPool(self.workers, preload) if runner.is_local else None
        if not runner.is_local:
            from pairloom.pipelines.engine.runners import check_runner

            check_runner(runner.name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.close()
        self.store.remove(self._scratch)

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
        scratch = f"{self._scratch}/{uuid.uuid4().hex}"
        last = len(functions) - 1
        steps = [Step(function, self.store, scratch, n == 0, n == last) for n, function in enumerate(functions)]
        try:
            with self._showing_progress(f"{scratch}/progress", title, total, unit):
                if self._pool:
                    runners.run_locally(tasks, steps, self._pool, self.workers)
                else:
                    runners.run_on(self._runner.name, self._runner.options, tasks, steps)
        except Exception as error:
            raise unmarked(error) or error from None
        results = dict(json.loads(note) for note in self.store.read_notes(f"{scratch}/results"))
        self.seconds[title] = self.seconds.get(title, 0) + time.monotonic() - started
        return [results[key] for key in sorted(results)]

    @contextmanager
    def _showing_progress(self, folder: str, title: str, total: int, unit: str) -> Iterator[None]:
        finished = threading.Event()

        def follow() -> None:
            with progress_bar(title, total, unit) as bar:
                while True:
                    ending = finished.wait(1)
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
