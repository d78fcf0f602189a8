"""Keeps a pipeline's tasks and functions in the store, so that its graph need only say where they are."""

import hashlib
import pickle
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from pairloom.curation.core.store import Store

FILE_BYTES = 8 << 20
TASKS_PER_PAGE = 4096

Span = tuple[int, int, bytes]
"""An offset, a length, and the SHA-256 of the bytes there."""


class Shelf(NamedTuple):
    """One run of bytes, cut into numbered files. Others may write there, so only what matches a checksum is read."""

    store: Store
    folder: str

    def name(self, number: int) -> str:
        return f"{self.folder}/{number:06}"

    def read(self, span: Span) -> bytes:
        offset, length, checksum = span
        ranges, end = [], offset + length
        while offset < end:
            number, start = divmod(offset, FILE_BYTES)
            ranges.append((self.name(number), start, count := min(end - offset, FILE_BYTES - start)))
            offset += count
        content = b"".join(self.store.read_ranges(ranges))
        if hashlib.sha256(content).digest() != checksum:
            raise self.store.damaged(ranges[0][0], "it is not what this job wrote there")
        return content

    def task_spans(self, index: Span, start: int, stop: int) -> Iterator[Span]:
        pages = pickle.loads(cached(self, index))
        for page in range(start // TASKS_PER_PAGE, -(-stop // TASKS_PER_PAGE)):
            first = page * TASKS_PER_PAGE
            yield from pickle.loads(cached(self, pages[page]))[max(0, start - first) : stop - first]


@lru_cache(maxsize=16)
def cached(shelf: Shelf, span: Span) -> bytes:
    """For what every task of a process needs."""
    return shelf.read(span)


class ShelfWriter:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf, self._pending, self._files = shelf, bytearray(), 0

    def add(self, value: Any) -> Span:
        content = pickle.dumps(value)
        span = self._files * FILE_BYTES + len(self._pending), len(content), hashlib.sha256(content).digest()
        self._pending += content
        while len(self._pending) >= FILE_BYTES:
            self._write_file()
        return span

    def add_tasks(self, tasks: Sequence[Any]) -> Span:
        """Gives the index, which lists pages, which list tasks. Each list holds the checksums of the next."""
        pages = [
            self.add([self.add(task) for task in tasks[start : start + TASKS_PER_PAGE]])
            for start in range(0, len(tasks), TASKS_PER_PAGE)
        ]
        return self.add(pages)

    def finish(self) -> None:
        if self._pending:
            self._write_file()

    def _write_file(self) -> None:
        self._shelf.store.write(self._shelf.name(self._files), bytes(self._pending[:FILE_BYTES]))
        del self._pending[:FILE_BYTES]
        self._files += 1
