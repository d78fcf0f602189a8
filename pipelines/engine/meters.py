"""Brings the counts of `advance` from the workers to the driver's progress bar."""

import math
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from pairloom.curation.core.progress import progress_bar

if TYPE_CHECKING:
    # A local worker imports this module before it can ignore Ctrl-C, so it must load quickly.
    from pairloom.curation.core.store import Store
    from pairloom.pipelines.engine.stage import Stage

NOTE_SECONDS = 15.0
"""Between two writes of a progress note, and between two reads. GCS allows an object one write a second."""

_listener: ContextVar[Callable[[int], None]] = ContextVar("listener")


def advance(count: int) -> None:
    """Tells the progress bar, from inside a step, that `count` more units are done."""
    if listener := _listener.get(None):
        listener(int(count))


@contextmanager
def listening(listener: Callable[[int], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


class Meter:
    """Adds up counts, and reports the total at most once in so many seconds."""

    def __init__(self, report: Callable[[int], None] = lambda _: None, seconds: float = math.inf) -> None:
        self.total = 0
        self._report, self._seconds, self._due = report, seconds, time.monotonic() + seconds
        self._lock = threading.Lock()

    def add(self, count: int) -> None:
        with self._lock:
            self.total += count
            if time.monotonic() >= self._due:
                self._report(self.total)
                self._due = time.monotonic() + self._seconds

    def stop(self) -> int:
        """Gives the total. A thread that a step has left running reports nothing after this."""
        with self._lock:
            self._due = math.inf
            return self.total


@lru_cache(maxsize=64)
def noting_meter(store: "Store", folder: str) -> Meter:
    """Keeps one note for this process, however many tasks it does. Some runners give counters only at the end."""
    name = f"{folder}/{os.getpid()}-{uuid.uuid4().hex}"
    return Meter(lambda total: store.write_note(name, str(total)), NOTE_SECONDS)


def noted_total(store: "Store", folder: str) -> Callable[[], int]:
    """Gives the sum of the workers' notes, which it reads no more often than they are written."""
    total, due = 0, time.monotonic() + NOTE_SECONDS

    def read() -> int:
        nonlocal total, due
        if time.monotonic() >= due:
            # If the store has failed, the stage will say so.
            with suppress(Exception):
                total = sum(map(int, store.read_notes(folder)))
            due = time.monotonic() + NOTE_SECONDS
        return total

    return read


@contextmanager
def showing_progress(stages: Sequence["Stage"], count_done: Callable[[int], int]) -> Iterator[None]:
    """A stage's bar appears with its first count, and ends when a stage that waits for it has begun."""
    finished, succeeded = threading.Event(), threading.Event()

    def close(bars: dict[int, Any], below: int, is_done: bool) -> None:
        for number in [at for at in bars if at < below]:
            if is_done and stages[number].plan:
                # Its total was only an upper bound.
                bars[number].total = bars[number].n
            bars.pop(number).close()

    def follow() -> None:
        bars, first = {0: _bar(stages[0])}, 0
        try:
            while True:
                ending = finished.wait(1)
                for number, stage in enumerate(stages[first:], first):
                    if (done := count_done(number)) and number not in bars:
                        if waiting := [at for at in range(first + 1, number + 1) if stages[at].plan]:
                            first = waiting[-1]
                            close(bars, below=first, is_done=True)
                        bars[number] = _bar(stage, done)
                    if (bar := bars.get(number)) is not None:
                        # The total is an estimate, and a task that is repeated counts twice.
                        bar.total = max(stage.total, done)
                        bar.update(done - bar.n)
                if ending:
                    return
        finally:
            close(bars, below=len(stages), is_done=succeeded.is_set())

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield
        succeeded.set()
    finally:
        finished.set()
        follower.join()


def _bar(stage: "Stage", done: int = 0) -> Any:
    return progress_bar(stage.title, stage.total, stage.unit, done)
