"""Finds each code's nearest neighbours among the codes that rank ahead of it, with faiss.

Looking only ahead meets each pair once and points every copy towards its best version. Distances are whole numbers and
nothing is trained, so the answer is the same however the work is split.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import faiss
import numpy as np

from pairloom.curation.dedup.descriptor import fixed_random_bytes

# Only the most robust quarter of each code is scanned; a shortlist from each cell is then measured in full.
SCANNED_BYTES = 64
SCANNED_RADIUS = 220
SHORTLIST, ONLY_CELL_SHORTLIST = 8, 64

# How far the nearest, second nearest and later neighbours may be, to be worth verifying. Unrelated photographs are
# about 1,015 bits apart, and one pair in a thousand is within the first of these.
RADII = np.array([888, 860, 760, 760])
RADIUS = int(RADII[0])

CODES_PER_CELL = 4096
MAX_CELLS = 2**16
CODES_PER_PARTITION = 2**21
BAND = 256
# Of many codes that nearly repeat one another only the best are members, so a huge group costs linear time.
CROWD = 256
REPEAT_RADIUS = 48


@dataclass(frozen=True)
class Layout:
    """A code belongs to the cell of its nearest centre, and looks for neighbours in the `probes` nearest cells."""

    cells: int
    probes: int
    partitions: int

    @classmethod
    def for_size(cls, images: int, scan: int) -> Self:
        """With `scan` images or fewer the search is exhaustive. The layout changes only when the dataset doubles."""
        if images <= scan:
            return cls(cells=1, probes=1, partitions=1)
        size = 2 ** math.ceil(math.log2(images))
        cells = min(max(size // CODES_PER_CELL, 16), MAX_CELLS)
        return cls(cells, probes=math.ceil(cells * scan / size), partitions=math.ceil(size / CODES_PER_PARTITION))

    def place(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each code's cell, and its reach: the distance to the last centre that it probes."""
        distances, nearest = faiss.knn_hamming(scanned(codes), centres_of(self.cells), self.probes)
        return nearest[:, 0].astype(np.int32), distances[:, -1].astype(np.int32)


EXHAUSTIVE = Layout(cells=1, probes=1, partitions=1)
LAST_RANK = 2**63 - 1


class Neighbours(NamedTuple):
    """Pairs of row numbers, with the distance in bits between their codes."""

    query: np.ndarray
    member: np.ndarray
    distance: np.ndarray

    def where(self, rows: np.ndarray) -> "Neighbours":
        return Neighbours(self.query[rows], self.member[rows], self.distance[rows])


def worth_verifying(queries: np.ndarray, distances: np.ndarray, member_ranks: np.ndarray) -> np.ndarray:
    """The rows that hold each query's nearest few members, by query and then nearest first."""
    order = np.lexsort((member_ranks, distances, queries))
    return order[distances[order] <= np.append(RADII, -1)[np.minimum(_places(queries[order]), len(RADII))]]


class Partition:
    """Some cells of the index. A lower rank is ahead."""

    def __init__(self, layout: Layout, codes: np.ndarray, ranks: np.ndarray, cells: np.ndarray) -> None:
        self._centres, self._codes, self._ranks = centres_of(layout.cells), codes, ranks
        self._shortlist = SHORTLIST if layout.cells > 1 else ONLY_CELL_SHORTLIST
        order = np.lexsort((ranks, cells))
        present, starts = np.unique(cells[order], return_index=True)
        self._members = {
            int(cell): rows[_without_crowds(scanned(codes[rows]))]
            for cell, rows in zip(present, np.split(order, starts[1:]), strict=False)
        }

    @property
    def size(self) -> int:
        return sum(map(len, self._members.values()))

    def search(self, codes: np.ndarray, ranks: np.ndarray, reach: np.ndarray) -> Neighbours:
        starts, found = scanned(codes), [Neighbours(*np.zeros((3, 0), np.int64))]
        for cell, members in self._members.items():
            visitors = np.flatnonzero(hamming(starts, self._centres[[cell]]) <= reach)
            ahead = np.searchsorted(self._ranks[members], ranks[visitors])
            for query, member in _shortlists(starts[visitors], ahead, scanned(self._codes[members]), self._shortlist):
                query, member = visitors[query], members[member]
                pairs = Neighbours(query, member, hamming(codes[query], self._codes[member]))
                found.append(pairs.where(pairs.distance <= RADIUS))
        pairs = Neighbours(*map(np.concatenate, zip(*found, strict=True)))
        return pairs.where(worth_verifying(pairs.query, pairs.distance, self._ranks[pairs.member]))


def _shortlists(
    queries: np.ndarray, ahead: np.ndarray, members: np.ndarray, size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """(query, member) rows, where query q may have only the first ahead[q] members."""
    bands = (ahead - 1) // BAND
    for band in np.unique(bands[ahead > 0]):
        start, rows = int(band) * BAND, np.flatnonzero(bands == band)
        if start:
            distances, nearest = faiss.knn_hamming(queries[rows], members[:start], size)
            query, place = np.nonzero(distances <= SCANNED_RADIUS)
            yield rows[query], nearest[query, place]
        # The band that the queries themselves fall into is only partly ahead of each.
        own_band = faiss.IndexBinaryFlat(8 * SCANNED_BYTES)
        own_band.add(members[start : start + BAND])
        limits, distances, member = own_band.range_search(queries[rows], SCANNED_RADIUS + 1)
        query, member = np.repeat(rows, np.diff(limits.astype(np.int64))), member + start
        pairs = Neighbours(query, member, distances).where(member < ahead[query])
        pairs = pairs.where(np.lexsort((pairs.member, pairs.distance, pairs.query)))
        nearest_few = _places(pairs.query) < size
        yield pairs.query[nearest_few], pairs.member[nearest_few]


def _without_crowds(codes: np.ndarray) -> np.ndarray:
    """Crowds are found through a sample, which any large one must show up in."""
    sample = codes[:: max(CROWD, len(codes) // 1024)]
    leaders = np.array(
        [code for n, code in enumerate(sample) if (hamming(sample[:n], code[None]) > REPEAT_RADIUS).all()]
    )
    distances, leader = (found[:, 0] for found in faiss.knn_hamming(codes, leaders, 1))
    followers = np.flatnonzero(distances <= REPEAT_RADIUS)
    followers = followers[np.argsort(leader[followers], kind="stable")]
    kept = np.ones(len(codes), bool)
    kept[followers] = _places(leader[followers]) < CROWD
    return kept


def _places(ordered: np.ndarray) -> np.ndarray:
    """Numbers the rows of each run of equal values from 0."""
    return np.arange(len(ordered)) - np.searchsorted(ordered, ordered)


def scanned(codes: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(codes[:, :SCANNED_BYTES])


def hamming(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.bitwise_count(first.view(np.uint64) ^ second.view(np.uint64)).sum(axis=1, dtype=np.int64)


@cache
def centres_of(cells: int) -> np.ndarray:
    # The codes' bits are balanced and nearly independent, so random centres serve as fitted ones would.
    return fixed_random_bytes("centres", cells, SCANNED_BYTES).copy()
