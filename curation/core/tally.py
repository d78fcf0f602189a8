"""Counts what this process has read, written and compared, so that a dry run can tell what a step costs."""

import threading
from collections import Counter

_counts = Counter[str]()
_lock = threading.Lock()


def add(**counts: int) -> None:
    with _lock:
        _counts.update(counts)


def total() -> Counter[str]:
    with _lock:
        return _counts.copy()
