"""Which tables may hold a name, so that a look-up reads those alone.

The index is a few *tiers*. Each covers some tables, which never gain a row, so a tier is right for every version.
A table that no tier covers, or whose tier is damaged, is searched as if there were no index.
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
_TIERS = f"{FOLDER}/tiers"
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
    """No two tiers share one."""
    buckets: int
    slots: int

    def path(self, bucket: int) -> str:
        return f"{FOLDER}/{digest(self.name, bucket)}.bin"

    def slots_of(self, hashes: np.ndarray) -> np.ndarray:
        return hashes.astype(np.int64) // self.buckets % self.slots


class Tier(BaseModel, frozen=True):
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
        return f"{_TIERS}/{digest(self)}.json"

    @property
    def files(self) -> list[str]:
        return [self.path, *map(self.layout.path, range(self.layout.buckets))]

    @property
    def rows(self) -> int:
        return sum(rows for _, rows in self.tables)


def read_tiers(store: Store) -> list[Tier]:
    def read(path: str) -> Tier | None:
        with suppress(FileNotFoundError, ValidationError):
            tier = Tier.model_validate_json(store.read(path))
            return tier if (tier.format, tier.path) == (FORMAT, path) else None
        return None

    return list(filter(None, store.for_each(read, store.names(_TIERS))))


def next_tier(tiers: Sequence[Tier], tables: Mapping[str, int], name: str) -> tuple[Tier | None, list[Tier]]:
    """A tier for those of the tables that none covers, and the small tiers that it takes in.

    Each tier that stays is over twice as large as the next, so there are few, and a table is seldom indexed again.
    """
    covered = {path for tier in tiers for path, _ in tier.tables}
    if len(wanted := {path: rows for path, rows in tables.items() if path not in covered}) <= _FEW_TABLES:
        return None, []
    taken = []
    for tier in sorted(tiers, key=lambda tier: tier.rows):
        if tier.rows <= 2 * sum(wanted.values()):
            taken.append(tier)
            wanted |= {path: rows for path, rows in tier.tables if path}
    return Tier.over(wanted, name), taken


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


def add_tier(store: Store, tier: Tier, unread: Iterable[str], taken: Sequence[Tier]) -> None:
    """Once its buckets are written. It does not cover the tables that were `unread`."""
    unread = set(unread)
    tier = tier.model_copy(update={"tables": [("", 0) if table[0] in unread else table for table in tier.tables]})
    store.write(tier.path, tier.model_dump_json().encode())
    store.remove_files([path for old in taken for path in old.files])


class NameIndex:
    def __init__(self, store: Store) -> None:
        self._store, self._tiers = store, read_tiers(store)

    def narrowed(self, tables: Iterable[str], hashes: np.ndarray) -> list[str]:
        """Of these tables, those that may hold a name with one of the hashes."""
        ruled_out: set[str] = set()
        found = self._store.for_each(partial(self._holders, hashes), self._tiers)
        for tier, numbers in zip(self._tiers, found, strict=True):
            if numbers is not None:
                ruled_out.update(path for number, (path, _) in enumerate(tier.tables) if number not in numbers)
        return [path for path in tables if path not in ruled_out]

    def _holders(self, hashes: np.ndarray, tier: Tier) -> set[int] | None:
        """None if the tier is damaged, or another job has just replaced it."""
        layout, read = tier.layout, self._store.read_ranges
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
