"""Finds each code's nearest neighbours among the codes that rank ahead of it, with faiss.

Looking only ahead meets each pair once and points every copy towards its best version. Distances are whole numbers, so
the answer is the same however the work is split.
"""

from collections.abc import Iterator
from typing import NamedTuple

import faiss
import numpy as np

# How far the nearest, second nearest and later neighbours may be, to be worth verifying. Unrelated photographs are
# about 1,015 bits apart, and one pair in a thousand is within the first of these.
RADII = np.array([888, 860, 760, 760])
RADIUS = int(RADII[0])
LAST_RANK = 2**63 - 1

# Of many codes that nearly repeat one another only the best are members, so a huge group costs linear time.
CROWD = 256
REPEAT_SHARE = 3 / 32
# Among look-alikes every pair passes a screen, and takes 400 bytes while it is measured.
_PAIRS_AT_ONCE = 2**20
_MEMBERS_IN_CACHE = 2**12


class Scan(NamedTuple):
    """Which bytes of the codes are compared, and which members that keeps for a query."""

    start: int
    stop: int
    radius: int
    shortlist: int
    band: int
    """Members are met this many at a time, so a query wastes half as many comparisons on those behind it."""

    def of(self, codes: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(codes[:, self.start : self.stop])


# The most robust quarter of each code. Its long shortlist is then measured in full.
EXHAUSTIVE = Scan(start=0, stop=64, radius=220, shortlist=64, band=256)


class Neighbours(NamedTuple):
    """Pairs of row numbers, with the distance in bits between their codes."""

    query: np.ndarray
    member: np.ndarray
    distance: np.ndarray

    def where(self, rows: np.ndarray) -> "Neighbours":
        return Neighbours(self.query[rows], self.member[rows], self.distance[rows])

    @classmethod
    def joined(cls, pieces: list["Neighbours"]) -> "Neighbours":
        return cls(*map(np.concatenate, zip(np.zeros((3, 0), np.int64), *pieces, strict=True)))


def worth_verifying(queries: np.ndarray, distances: np.ndarray, member_ranks: np.ndarray) -> np.ndarray:
    """The rows that hold each query's nearest few members, by query and then nearest first."""
    order = np.lexsort((member_ranks, distances, queries))
    return order[distances[order] <= np.append(RADII, -1)[np.minimum(_places(queries[order]), len(RADII))]]


def nearest_distinct(queries: np.ndarray, distances: np.ndarray, member_ranks: np.ndarray, most: int) -> np.ndarray:
    """The rows that hold each query's nearest members, where a pair may have been found several times."""
    order = np.lexsort((member_ranks, distances, queries))
    is_repeat = np.ones(len(order), bool)
    for column in (queries, distances, member_ranks):
        is_repeat[1:] &= np.diff(column[order]) == 0
    is_repeat[:1] = False
    order = order[~is_repeat]
    return order[_places(queries[order]) < most]


class Members:
    """Codes to be searched, of which only the scanned bytes are given. A lower rank is ahead."""

    def __init__(self, scan: Scan, scanned: np.ndarray, ranks: np.ndarray) -> None:
        rows = np.lexsort((tags_of(scanned), ranks))
        self.rows = rows[_without_crowds(scanned[rows])] if len(rows) > CROWD else rows
        self._scan, self._scanned, self._ranks = scan, scanned[self.rows], ranks[self.rows]

    def shortlists(self, queries: np.ndarray, ranks: np.ndarray) -> Iterator[Neighbours]:
        """Each query's nearest members among those ahead of it, in pieces, and perhaps some more."""
        scan, members, ahead = self._scan, self._scanned, np.searchsorted(self._ranks, ranks)
        bands = (ahead - 1) // scan.band
        for band in np.unique(bands[ahead > 0]):
            start, rows = int(band) * scan.band, np.flatnonzero(bands == band)
            asking = queries[rows]
            if start:
                distances, nearest = faiss.knn_hamming(asking, members[:start], scan.shortlist)
                near = np.nonzero(distances <= scan.radius)
                yield Neighbours(rows[near[0]], self.rows[nearest[near]], distances[near])
            # The band that the queries themselves fall into is only partly ahead of each.
            own_band = faiss.IndexBinaryFlat(8 * members.shape[1])
            own_band.add(members[start : start + scan.band])
            limits, distances, member = own_band.range_search(asking, scan.radius + 1)
            query, member = np.repeat(rows, np.diff(limits.astype(np.int64))), member + start
            pairs = Neighbours(query, member, distances.astype(np.int64)).where(member < ahead[query])
            pairs = pairs.where(np.lexsort((pairs.member, pairs.distance, pairs.query)))
            pairs = pairs.where(_places(pairs.query) < scan.shortlist)
            yield pairs._replace(member=self.rows[pairs.member])

    def within_radius(self, screen: Scan, queries: np.ndarray, ranks: np.ndarray) -> Iterator[Neighbours]:
        """All members ahead of each query that `screened` finds, in pieces."""
        band, ahead = self._scan.band, np.searchsorted(self._ranks, ranks)
        bands = (ahead - 1) // band
        for last in np.unique(bands[ahead > 0]).tolist():
            rows = np.flatnonzero(bands == last)
            members = self._scanned[: (last + 1) * band]
            for pairs in screened(screen, self._scan.radius, queries.take(rows, axis=0), members):
                is_ahead = pairs.member < ahead[rows[pairs.query]]
                yield Neighbours(rows[pairs.query], self.rows[pairs.member], pairs.distance).where(is_ahead)


def screened(screen: Scan, radius: int, queries: np.ndarray, members: np.ndarray) -> Iterator[Neighbours]:
    """In pieces, the pairs within `radius` whose bytes in `screen` are within its radius too."""
    asking, index = screen.of(queries), faiss.IndexBinaryFlat(8 * (screen.stop - screen.start))
    for first in range(0, len(members), _MEMBERS_IN_CACHE):
        index.reset()
        index.add(screen.of(members[first : first + _MEMBERS_IN_CACHE]))
        for start in range(0, len(queries), step := _PAIRS_AT_ONCE // index.ntotal):
            limits, _, member = index.range_search(asking[start : start + step], screen.radius + 1)
            counts = np.diff(limits.astype(np.int64))
            query, member = start + np.repeat(np.arange(len(counts)), counts), first + member
            distances = hamming(queries.take(query, axis=0), members.take(member, axis=0))
            yield Neighbours(query, member, distances).where(distances <= radius)


def _without_crowds(codes: np.ndarray) -> np.ndarray:
    """Crowds are found through a sample, which any large one must show up in."""
    sample, radius = codes[:: max(CROWD, len(codes) // 1024)], 8 * codes.shape[1] * REPEAT_SHARE
    leaders = np.array([code for n, code in enumerate(sample) if (hamming(sample[:n], code[None]) > radius).all()])
    distances, leader = (found[:, 0] for found in faiss.knn_hamming(codes, leaders, 1))
    followers = np.flatnonzero(distances <= radius)
    followers = followers[np.argsort(leader[followers], kind="stable")]
    kept = np.ones(len(codes), bool)
    kept[followers] = _places(leader[followers]) < CROWD
    return kept


def _places(ordered: np.ndarray) -> np.ndarray:
    """Numbers the rows of each run of equal values from 0."""
    return np.arange(len(ordered)) - np.searchsorted(ordered, ordered)


def tags_of(scanned: np.ndarray) -> np.ndarray:
    """Enough of each code to tell an image's two apart."""
    return scanned.view(np.int64)[:, 0]


def hamming(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.bitwise_count(first.view(np.uint64) ^ second.view(np.uint64)).sum(axis=1, dtype=np.int64)
