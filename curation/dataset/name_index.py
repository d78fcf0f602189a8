"""Which tables may hold a name, so that a look-up reads those alone.

The index is a few *runs*. Each covers some tables, which never gain a row, so a run is right for every version.
A table that no run covers, or whose run is damaged, is searched as if there were no index.
"""

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ValidationError

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.errors import StoreUnavailable
from pairloom.curation.core.store import Store

FOLDER = "names"
_RUNS = f"{FOLDER}/runs"
# Rises when the layout changes, or the hashes that stand for a name.
FORMAT = 1
# To search this many tables costs less than to index them.
_FEW_TABLES = 8
# A row has about seven names. So a bucket's file has 14 MB, of which a look-up reads one slot of 2 kB.
_BUCKET_ROWS, _SLOT_ROWS = 250_000, 36

ENTRY = np.dtype([("hash", "<u4"), ("table", "<u4")])
# A bucket's file starts with one of these for each slot. The entries follow.
_SLOT = np.dtype([("start", "<u4"), ("length", "<u4"), ("checksum", "<u4")])


class Layout(NamedTuple):
    name: str
    """No two runs share one."""
    buckets: int
    slots: int

    def path(self, bucket: int) -> str:
        return f"{FOLDER}/{digest(self.name, bucket)}.bin"

    def slots_of(self, hashes: np.ndarray) -> np.ndarray:
        return hashes.astype(np.int64) // self.buckets % self.slots


class Run(BaseModel, frozen=True):
    format: int = FORMAT
    layout: Layout
    tables: list[tuple[str, int]]
    """Each one's path and rows. An entry names a table by its place here."""

    @classmethod
    def over(cls, tables: Mapping[str, int], name: str) -> Self:
        listed, rows = sorted(tables.items()), max(1, sum(tables.values()))
        buckets = math.ceil(rows / _BUCKET_ROWS)
        slots = math.ceil(rows / buckets / _SLOT_ROWS)
        return cls(layout=Layout(name, buckets, slots), tables=listed)

    @property
    def path(self) -> str:
        return f"{_RUNS}/{digest(self)}.json"

    @property
    def files(self) -> list[str]:
        return [self.path, *map(self.layout.path, range(self.layout.buckets))]

    @property
    def rows(self) -> int:
        return sum(rows for _, rows in self.tables)


def read_runs(store: Store) -> list[Run]:
    def read(path: str) -> Run | None:
        with suppress(FileNotFoundError, ValidationError):
            run = Run.model_validate_json(store.read(path))
            return run if (run.format, run.path) == (FORMAT, path) else None
        return None

    return list(filter(None, store.for_each(read, store.names(_RUNS))))


def next_run(runs: Sequence[Run], tables: Mapping[str, int], name: str) -> tuple[Run | None, list[Run]]:
    """A run for those of the tables that none covers, and the small runs that it takes in.

    Each run that stays is over twice as large as the next, so there are few, and a table is seldom indexed again.
    """
    covered = {path for run in runs for path, _ in run.tables}
    if len(wanted := {path: rows for path, rows in tables.items() if path not in covered}) <= _FEW_TABLES:
        return None, []
    taken = []
    for run in sorted(runs, key=lambda run: run.rows):
        if run.rows <= 2 * sum(wanted.values()):
            taken.append(run)
            wanted |= {path: rows for path, rows in run.tables if path}
    return Run.over(wanted, name), taken


def write_bucket(store: Store, layout: Layout, bucket: int, entries: np.ndarray) -> None:
    slots = layout.slots_of(entries["hash"])
    content = entries[np.lexsort((entries["table"], entries["hash"], slots))].tobytes()
    directory = np.zeros(layout.slots, _SLOT)
    directory["length"] = lengths = np.bincount(slots, minlength=layout.slots) * ENTRY.itemsize
    starts = lengths.cumsum() - lengths
    directory["start"] = directory.nbytes + starts
    spans = enumerate(zip(starts.tolist(), lengths.tolist(), strict=True))
    directory["checksum"] = [_checksum(content[start : start + length], slot) for slot, (start, length) in spans]
    store.write(layout.path(bucket), directory.tobytes() + content)


def add_run(store: Store, run: Run, unread: Iterable[str], taken: Sequence[Run]) -> None:
    """Once its buckets are written. It does not cover the tables that were `unread`."""
    unread = set(unread)
    run = run.model_copy(update={"tables": [("", 0) if table[0] in unread else table for table in run.tables]})
    store.write(run.path, run.model_dump_json().encode())
    store.remove_files([path for old in taken for path in old.files])


class NameIndex:
    def __init__(self, store: Store) -> None:
        self._store, self._runs = store, read_runs(store)

    def narrowed(self, tables: Iterable[str], hashes: np.ndarray) -> list[str]:
        """Of these tables, those that may hold a name with one of the hashes."""
        ruled_out: set[str] = set()
        found = self._store.for_each(partial(self._holders, hashes), self._runs)
        for run, numbers in zip(self._runs, found, strict=True):
            if numbers is not None:
                ruled_out.update(path for number, (path, _) in enumerate(run.tables) if number not in numbers)
        return [path for path in tables if path not in ruled_out]

    def _holders(self, hashes: np.ndarray, run: Run) -> set[int] | None:
        """None if the run is damaged, or another job has just replaced it."""
        layout, read = run.layout, self._store.read_ranges
        places = sorted({*zip((hashes % layout.buckets).tolist(), layout.slots_of(hashes).tolist(), strict=True)})
        files, slots = [layout.path(bucket) for bucket, _ in places], [slot for _, slot in places]
        try:
            heads = read(
                [(file, slot * _SLOT.itemsize, _SLOT.itemsize) for file, slot in zip(files, slots, strict=True)]
            )
            directory = np.frombuffer(b"".join(heads), _SLOT).tolist()
            ranges = [(file, start, length) for file, (start, length, _) in zip(files, directory, strict=True)]
            filled = iter(read([span for span in ranges if span[2]]))
            contents = [next(filled) if length else b"" for _, _, length in ranges]
        except StoreUnavailable:
            raise
        except OSError:
            return None
        if list(map(_checksum, contents, slots)) != [checksum for _, _, checksum in directory]:
            return None
        entries = np.frombuffer(b"".join(contents), ENTRY)
        return set(entries["table"][np.isin(entries["hash"], hashes)].tolist())


def _checksum(content: bytes, slot: int) -> int:
    # Never 0 for an empty slot, so that a run of zeros is not taken for one.
    return zlib.crc32(content, slot + 1)
