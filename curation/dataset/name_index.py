"""Which tables may hold a name, so that a look-up reads those alone.

The index is a few *tiers*. Each covers some tables, which never gain a row, so a tier is right for every version.
A table that no tier covers, or whose tier is damaged, is searched as if there were no index.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ValidationError

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.errors import PairloomError, StoreUnavailable
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.slots import read_slots, slotted

FOLDER = "names"
_TIERS = f"{FOLDER}/tiers"
# Rises when the layout changes, or the hashes that stand for a name.
FORMAT = 1
# To search this many tables costs less than to index them.
_FEW_TABLES = 8
# A row has about seven names. So a bucket's file has 14 MB, of which a look-up reads one slot of 2 kB.
_BUCKET_ROWS, _SLOT_ROWS = 250_000, 36

ENTRY = np.dtype([("hash", "<u4"), ("table", "<u4")])


class TierLayout(NamedTuple):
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
    layout: TierLayout
    tables: list[tuple[str, int]]
    """Each one's path and rows. An entry names a table by its place here."""

    @classmethod
    def over(cls, tables: Mapping[str, int], name: str) -> Self:
        listed, rows = sorted(tables.items()), max(1, sum(tables.values()))
        buckets = math.ceil(rows / _BUCKET_ROWS)
        slots = math.ceil(rows / buckets / _SLOT_ROWS)
        return cls(layout=TierLayout(name, buckets, slots), tables=listed)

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


def write_bucket(store: Store, layout: TierLayout, bucket: int, entries: np.ndarray) -> None:
    slots = layout.slots_of(entries["hash"])
    order = np.lexsort((entries["table"], entries["hash"], slots))
    store.write(layout.path(bucket), slotted(entries[order], slots, layout.slots))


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
        layout = tier.layout
        places = sorted({*zip((hashes % layout.buckets).tolist(), layout.slots_of(hashes).tolist(), strict=True)})
        try:
            content = read_slots(self._store, [(layout.path(bucket), slot) for bucket, slot in places])
        except StoreUnavailable:
            raise
        except (OSError, PairloomError):
            return None
        entries = np.frombuffer(content, ENTRY)
        return set(entries["table"][np.isin(entries["hash"], hashes)].tolist())
