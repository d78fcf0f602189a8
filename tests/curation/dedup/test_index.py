import numpy as np
import pytest

from pairloom.curation.dedup.descriptor import CODE_BITS, CODE_BYTES
from pairloom.curation.dedup.index import (
    CROWD,
    EXHAUSTIVE,
    RADII,
    RADIUS,
    Layout,
    Neighbours,
    Partition,
    worth_verifying,
)


def random_codes(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, CODE_BYTES), np.uint8)


def noisy(codes, share, seed=1):
    return codes ^ np.packbits(np.random.default_rng(seed).random((len(codes), CODE_BITS)) < share, axis=1)


def search(layout, codes, ranks, queries=slice(None)):
    cells, reach = layout.place(codes)
    found = []
    for number in range(layout.partitions):
        rows = np.flatnonzero(cells % layout.partitions == number)
        pairs = Partition(layout, codes[rows], ranks[rows], cells[rows]).search(
            codes[queries], ranks[queries], reach[queries]
        )
        found.append(pairs._replace(member=rows[pairs.member]))
    pairs = Neighbours(*map(np.concatenate, zip(*found, strict=True)))
    pairs = pairs.where(worth_verifying(pairs.query, pairs.distance, ranks[pairs.member]))
    return list(zip(*(column.tolist() for column in pairs), strict=True))


@pytest.mark.parametrize("layout", [EXHAUSTIVE, Layout(cells=8, probes=8, partitions=3)])
def test_search_equals_comparing_all_pairs(layout):
    originals = random_codes(120)
    codes = np.concatenate(
        [noisy(originals, share, seed) for seed, share in enumerate([0, 0.05, 0.1, 0.15, 0.2, 0.28])]
    )
    ranks = np.random.default_rng(2).permutation(len(codes))
    expected = []
    for query, code in enumerate(codes):
        distances = np.bitwise_count(codes ^ code).sum(axis=1)
        ahead = sorted(
            (distances[row], ranks[row], row) for row in np.flatnonzero((ranks < ranks[query]) & (distances <= RADIUS))
        )
        expected += [(query, row, far) for (far, _, row), radius in zip(ahead, RADII, strict=False) if far <= radius]
    assert search(layout, codes, ranks) == expected


def test_a_partial_search_finds_copies_whatever_the_partitions():
    originals = random_codes(3000)
    codes, ranks = np.concatenate([originals, noisy(originals[:500], 0.15)]), np.arange(3500)
    found = search(Layout(cells=64, probes=36, partitions=1), codes, ranks)
    assert sum(query == member + 3000 for query, member, _ in found) > 480
    assert search(Layout(cells=64, probes=36, partitions=5), codes, ranks) == found


def test_a_huge_group_takes_little_room_and_points_at_its_best():
    codes = random_codes(200_000)
    codes[::10] = codes[0]
    ranks, layout = np.arange(len(codes)), Layout.for_size(len(codes), scan=8000)
    assert Partition(layout, codes, ranks, layout.place(codes)[0]).size == 180_000 + CROWD
    found = search(layout, codes, ranks, queries=slice(0, None, 10))
    assert len(found) <= len(RADII) * 20_000
    assert {query for query, member, _ in found if member == 0} == set(range(1, 20_000))


@pytest.mark.parametrize("count", [0, 1, 3])
def test_tiny_datasets(count):
    codes = np.repeat(random_codes(1), count, axis=0)
    assert len(search(Layout.for_size(count, 400_000), codes, np.arange(count))) == count * (count - 1) // 2
