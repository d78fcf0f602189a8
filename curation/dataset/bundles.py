"""Small splits share a table of records, so that a thousand small files cost what one large file does."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import StagedSplit

# A ledger row's position is the number of its split in its version, and then that of its pair in the split.
SPLIT_BITS = 32


class Bundle(NamedTuple):
    """The splits of a version that are in one table, by their numbers. The table may have other rows too."""

    records: str
    splits: dict[int, StagedSplit]

    @property
    def rows(self) -> int:
        return sum(split.rows for split in self.splits.values())

    @property
    def pairs(self) -> int:
        return sum(split.pairs for split in self.splits.values())

    @property
    def urls(self) -> int:
        return sum(split.urls for split in self.splits.values())

    @property
    def spans(self) -> list[tuple[int, int]] | None:
        """Where its rows start in the table and how many there are, or None for all of it."""
        spans: list[tuple[int, int]] = []
        for split in self.splits.values():
            if split.start is None:
                return None
            start, rows = spans.pop() if spans and sum(spans[-1]) == split.start else (split.start, 0)
            spans.append((start, rows + split.rows))
        return spans

    def read(self, store: Store, columns: Sequence[str] | None = None) -> pa.Table:
        table = store.read_table(self.records, columns)
        return pa.concat_tables(table.slice(*span) for span in spans) if (spans := self.spans) else table

    def positions(self) -> np.ndarray:
        """Of its pairs."""
        counts = np.array([split.pairs for split in self.splits.values()])
        firsts = (np.array(list(self.splits), np.int64) << SPLIT_BITS) - (counts.cumsum() - counts)
        return np.repeat(firsts, counts) + np.arange(counts.sum())


def bundles_of(splits: Mapping[int, StagedSplit]) -> list[Bundle]:
    bundles: dict[str | int, Bundle] = {}
    for number, split in splits.items():
        name = number if split.start is None else split.records
        bundles.setdefault(name, Bundle(split.records, {})).splits[number] = split
    return list(bundles.values())


def records_of(store: Store, split: StagedSplit) -> pa.Table:
    return Bundle(split.records, {0: split}).read(store)
