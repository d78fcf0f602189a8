"""The worker processes that do a local job's tasks.

Beam's own multi-process mode opens unauthenticated ports, starts its workers anew for each pipeline and hangs when one
dies. These workers talk over pipes, last for the whole job, and are replaced.
"""

import queue
import signal
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from multiprocessing.connection import Connection, Pipe
from typing import Any

from pairloom.curation.core.children import exit_with_parent, start_module
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.imports import import_for_good
from pairloom.curation.core.progress import say
from pairloom.pipelines.engine.meters import Meter, advance, listening
from pairloom.pipelines.engine.spool import Spool

ATTEMPTS = 3
_REPORT_SECONDS = 0.5
# One thread each: the workers already fill the cores, and sums then do not depend on how many there are.
_SINGLE_THREADED = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM", "RAYON_NUM_THREADS"), "1"
)
# Arrow would hand freed memory back at once, and fault it in again for the next table.
_KEEP_MEMORY = {"MIMALLOC_PURGE_DELAY": "3000"}


class WorkerPool:
    def __init__(self, size: int, preload: str, spool: Spool) -> None:
        self._preload, self._spool = preload, spool
        self._closed = False
        self.failure: Exception | None = None
        self._workers = [_Worker(preload, spool) for _ in range(size)]
        # Callers take turns, so that all bundles advance together and none is left to run alone at the end.
        self._turns = ThreadPoolExecutor(size)
        # Last in, first out, so that a small job stays on workers that have their models loaded.
        self._idle: queue.LifoQueue[int] = queue.LifoQueue()
        for slot in range(size):
            self._idle.put(slot)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """What the function tells `advance` in the worker is told to `advance` here."""
        return self._turns.submit(copy_context().run, self._call_on_idle_worker, function, arguments).result()

    def _call_on_idle_worker(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        slot = self._idle.get()
        try:
            for _ in range(ATTEMPTS):
                try:
                    succeeded, outcome = self._workers[slot].exchange((function, arguments))
                except (EOFError, OSError):
                    status = self._workers[slot].stop()
                    if self._closed:
                        raise InterruptedError("the job has stopped") from None
                    say(f"A worker ended with status {status}; its task starts again on a new one.")
                    self._workers[slot] = _Worker(self._preload, self._spool)
                    continue
                if succeeded:
                    return outcome
                raise RuntimeError(outcome)
            raise PairloomError(f"a worker died {ATTEMPTS} times on one task; if memory ran out, lower --workers")
        finally:
            self._idle.put(slot)

    def fail(self, error: Exception) -> None:
        """Stops every other task, and keeps the first cause."""
        self.failure = self.failure or error
        self.close()

    def close(self) -> None:
        self._closed = True
        for worker in self._workers:
            worker.stop()
        self._turns.shutdown(wait=False)


class _Worker:
    def __init__(self, preload: str, spool: Spool) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            # Its standard output goes to standard error, which keeps ours for the command's result.
            self._process = start_module(
                __name__,
                [str(theirs.fileno()), preload],
                _SINGLE_THREADED | _KEEP_MEMORY,
                pass_fds=[theirs.fileno(), spool.descriptor],
                stdout=2,
            )

    def exchange(self, request: Any) -> Any:
        self._connection.send(request)
        told = 0
        while True:
            done, reply = self._connection.recv()
            advance(done - told)
            told = done
            if reply:
                return reply

    def stop(self) -> int:
        self._process.kill()
        assert self._process.stdin
        self._process.stdin.close()
        return self._process.wait()


def _serve(connection: Connection, preload: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_with_parent()
    import_for_good(preload)
    while True:
        try:
            function, arguments = connection.recv()
        except (EOFError, ConnectionError):
            return
        meter = Meter(lambda done: connection.send((done, None)), _REPORT_SECONDS)
        try:
            with listening(meter.add):
                reply = True, function(*arguments)
        except Exception:
            reply = False, traceback.format_exc()
        connection.send((meter.stop(), reply))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])), sys.argv[2])
