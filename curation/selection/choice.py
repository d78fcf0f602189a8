"""A batch as addresses, and as the pairs that they stand for."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

SCORES = ("score", "student_loss", "live_score")
"""The policy's, the student's, and the cosine of a live reference. What no model was asked for is NaN."""
PICK = np.dtype([("lane", "i4"), ("row", "i4"), *((name, "f4") for name in SCORES)])
"""A pair, by its row in a lane's offer."""
OFFERED = pa.schema({"lang": pa.string(), "source": pa.string(), "offered": pa.int64(), "ruled_out": pa.int64()})


class Choice(NamedTuple):
    picks: np.ndarray
    """In the order of lanes and rows, so that a rank's pairs come from one lane or a few."""
    offered: pa.Table

    def of_rank(self, rank: int, ranks: int) -> "Choice":
        """The first rank accounts for the offer."""
        size = len(self.picks) // ranks
        return Choice(self.picks[rank * size :][:size], self.offered if rank == 0 else OFFERED.empty_table())


class Chosen(NamedTuple):
    pairs: pa.Table
    jpegs: list[bytes]


class Delivery(NamedTuple):
    """One rank's part of a batch."""

    pairs: pa.Table
    jpegs: list[bytes]
    offered: pa.Table
    """Counts by language and source. Those of all ranks add up to the step's."""
    left_over: int


def by_lanes(picks: np.ndarray, together: int = 1) -> Iterator[tuple[int, np.ndarray]]:
    """The picks of each so many lanes, with the number of that set of lanes."""
    owners = picks["lane"] // together
    bounds = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), len(picks)]
    return ((int(owners[start]), picks[start:stop]) for start, stop in pairwise(bounds))


def in_one(pieces: Sequence[Chosen]) -> Chosen:
    jpegs = [jpeg for piece in pieces for jpeg in piece.jpegs]
    return Chosen(pa.concat_tables(piece.pairs for piece in pieces), jpegs)


def summed(counts: pa.Table, *keys: str) -> pa.Table:
    """Adds up all the other columns."""
    names = [name for name in counts.column_names if name not in keys]
    sums = counts.group_by(keys, use_threads=False).aggregate([(name, "sum") for name in names])
    return sums.rename_columns({f"{name}_sum": name for name in names})
