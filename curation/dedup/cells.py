"""Divides the codes of a large dataset into cells, so that each is compared with only some of the others.

Edits move a code least along the few directions in which the dataset's codes vary most. A code's position on these
axes is split in two: one part chooses partitions, and the other chooses cells within each. All sums are of whole
numbers that float32 holds exactly, so every machine places a code alike.
"""

import base64
import math
import zlib
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from pairloom.curation.dedup.descriptor import fixed_random_bytes
from pairloom.curation.dedup.index import EXHAUSTIVE

# A code is a member of its nearest few cells, and looks for neighbours in many more, within its nearest partitions.
MEMBERSHIPS, PROBES, VISITS = 16, 256, 32
# Comparing with more of the dataset than this finds hardly any more copies.
MAX_SHARE = 1 / 3
ROWS_PER_PARTITION = 600_000
IMAGES_PER_LIST = 2**19
MAX_PARTITIONS = 2**16
MIN_CELLS, MAX_CELLS = 16, 128

AXES = 32
# Every third axis chooses the cell, so that both parts have strong and weak axes.
_CHOOSES_CELL = np.arange(AXES) % 3 == 1
# Between leaving the axes as they are, which makes cells uneven, and scaling them alike, which loses copies.
_WHITENING = 0.4
_EVEN_CODES = 128
_UNIT = 127
_SCORES_AT_ONCE = 2**20


class Layout(NamedTuple):
    size: int
    """The most images that it is meant for."""
    partitions: int
    cells: int
    """In each partition."""

    @classmethod
    def for_size(cls, images: int, scan: int) -> Self:
        size = 2 ** math.ceil(math.log2(images))
        cells = MEMBERSHIPS * PROBES / min(MAX_SHARE, scan / size)
        partitions = min(math.ceil(max(cells / MAX_CELLS, size * VISITS / ROWS_PER_PARTITION)), MAX_PARTITIONS)
        return cls(size, partitions, min(max(round(cells / partitions), MIN_CELLS), MAX_CELLS))

    @property
    def lists(self) -> int:
        return math.ceil(self.size / IMAGES_PER_LIST)

    def list_of(self, segment: str) -> int:
        """By segment, so that a small job changes few."""
        return zlib.crc32(segment.encode()) % self.lists

    def suits(self, images: int) -> bool:
        return self.size // 4 < images <= self.size


class Visits(NamedTuple):
    """One row for each code and each partition in which it has a cell. The masks have a bit for each cell."""

    code: np.ndarray
    partition: np.ndarray
    probes: np.ndarray
    memberships: np.ndarray


def fit_axes(codes: np.ndarray) -> str:
    """The principal axes of a sample of codes, as text for a manifest."""
    bits = _bits(codes)
    # In a small sample one group of copies would be the middle, from which each lies in another direction.
    mean = (bits.sum(axis=0, dtype=np.float64) + _EVEN_CODES / 2) / (len(bits) + _EVEN_CODES)
    variances, axes = np.linalg.eigh((bits - mean).T @ (bits - mean) / len(bits))
    variances, axes = variances[: -AXES - 1 : -1], axes[:, : -AXES - 1 : -1]
    # A small sample shows differences in variance that are only chance.
    axes = axes / (variances + (bits.shape[1] / len(bits)) ** 2) ** _WHITENING
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(AXES)])
    axes = np.rint(axes * _UNIT / np.abs(axes).max())
    return base64.b64encode(axes.astype("i1").tobytes() + np.rint(mean @ axes).astype("<i4").tobytes()).decode()


def visits_of(layout: Layout, axes: str, codes: np.ndarray) -> Visits:
    content = base64.b64decode(axes)
    weights = np.frombuffer(content[: -4 * AXES], "i1").reshape(-1, AXES).astype(np.float32)
    middle = np.frombuffer(content[-4 * AXES :], "<i4")
    step, pieces = max(1, _SCORES_AT_ONCE // max(layout.partitions, VISITS * MAX_CELLS)), []
    for start in range(0, max(1, len(codes)), step):
        visits = _visits(layout, _of_unit_length(_bits(codes[start : start + step]) @ weights - middle))
        pieces.append(visits._replace(code=visits.code + start))
    return Visits(*map(np.concatenate, zip(*pieces, strict=True)))


@lru_cache(8)
def mean_visits(layout: Layout) -> tuple[float, float]:
    """In how many partitions a code probes a cell, and in how many it is a member."""
    visits = _visits(layout, positions := _directions("positions", 128, AXES))
    return len(visits.code) / len(positions), float(visits.memberships.any(axis=1).sum() / len(positions))


def _visits(layout: Layout, positions: np.ndarray) -> Visits:
    # A column's number fills the low bits of its score, so there are no ties.
    scores = _scores("partitions", layout.partitions, positions[:, ~_CHOOSES_CELL]) * MAX_PARTITIONS
    scores += np.arange(layout.partitions, dtype=np.int32)
    nearest = np.sort(np.partition(scores, -VISITS, axis=1)[:, -VISITS:], axis=1)
    scores, partitions = np.divmod(nearest, MAX_PARTITIONS)

    count = VISITS * layout.cells
    sums = (scores[:, :, None] + _scores("cells", layout.cells, positions[:, _CHOOSES_CELL])[:, None]) * count
    sums += np.arange(count, dtype=np.int32).reshape(VISITS, layout.cells)
    best = np.sort(np.partition(sums.reshape(-1, count), -PROBES, axis=1)[:, -PROBES:], axis=1)
    probes, memberships = (np.packbits(sums >= best[:, -most, None, None], axis=2) for most in (PROBES, MEMBERSHIPS))
    visited = np.nonzero(probes.any(axis=2))
    return Visits(visited[0], partitions[visited], probes[visited], memberships[visited])


def _scores(purpose: str, centres: int, positions: np.ndarray) -> np.ndarray:
    return (positions @ _directions(purpose, centres, positions.shape[1]).T).astype(np.int32)


@lru_cache(4)
def _directions(purpose: str, count: int, width: int) -> np.ndarray:
    """Sums of random bytes are near enough to normal to point evenly in all directions."""
    random = fixed_random_bytes(purpose, count, 4 * width).reshape(count, width, 4)
    return _of_unit_length(random.sum(axis=2, dtype=np.int64) - 510)


def _of_unit_length(vectors: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.square(vectors, dtype=np.float64).sum(axis=1, keepdims=True))
    return np.rint(vectors * _UNIT / np.maximum(lengths, 1)).astype(np.float32)


def _bits(codes: np.ndarray) -> np.ndarray:
    return np.unpackbits(EXHAUSTIVE.of(codes), axis=1).astype(np.float32)
