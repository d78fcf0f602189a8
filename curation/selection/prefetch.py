"""Keeps the work on later steps going while the caller trains on this one."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def prefetched[T](steps: range, ahead: int, start: Callable[[int], Callable[[], T]]) -> Iterator[T]:
    """`start` runs on the caller's thread, in the order of the steps. What it returns runs on another."""
    pending: deque[Future[T]] = deque()
    pool = ThreadPoolExecutor(ahead, "pairloom-prefetch")
    try:
        for index in range(len(steps)):
            pending.extend([pool.submit(start(later)) for later in steps[index + len(pending) : index + ahead + 1]])
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
