import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from pairloom.curation.core.blobs import parquet_bytes
from pairloom.curation.core.errors import StoreUnavailable
from pairloom.curation.core.store import Store
from pairloom.curation.dedup import runs
from pairloom.curation.dedup.cells import MEMBERSHIPS, PROBES, Layout, fit_axes, visits_of
from pairloom.curation.dedup.descriptor import CODE_BITS, CODE_BYTES
from pairloom.curation.dedup.entries import Index, binary_column
from pairloom.curation.dedup.index import CROWD, EXHAUSTIVE, RADII, RADIUS, Members
from pairloom.curation.dedup.partitions import IN_CELLS, SCREEN, by_cell, routed, search_partition
from pairloom.curation.dedup.plan import plan_search
from pairloom.curation.dedup.runs import DamagedRunError, read_cells, with_change

LAYOUT = Layout(size=2048, partitions=40, cells=20)


def random_codes(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, CODE_BYTES), np.uint8)


def noisy(codes, share, seed=1):
    return codes ^ np.packbits(np.random.default_rng(seed).random((len(codes), CODE_BITS)) < share, axis=1)


def entries(scan, codes, ranks):
    keys, zeros = list(map(str, range(len(codes)))), np.zeros(len(codes), int)
    facts = dict.fromkeys(("key", "home", "pack"), pa.array(keys, pa.string()))
    facts |= dict.fromkeys(("offset", "length", "pixels"), zeros)
    return pa.table(facts | {"rank": ranks, "code": binary_column(codes), "scanned": binary_column(scan.of(codes))})


def triples(candidates):
    return [(int(row["query"]), int(row["key"]), row["distance"]) for row in candidates.to_pylist()]


def search(codes, ranks, queries=slice(None)):
    table = entries(EXHAUSTIVE, codes, ranks)
    return triples(Index(EXHAUSTIVE, [table]).candidates(table.take(np.arange(len(codes))[queries])))


def families(count):
    originals = random_codes(count)
    codes = [noisy(originals, share, seed) for seed, share in enumerate([0, 0.05, 0.1, 0.15, 0.2, 0.28])]
    return np.concatenate(codes), np.random.default_rng(2).permutation(count * len(codes))


def test_search_equals_comparing_all_pairs():
    codes, ranks = families(120)
    expected = []
    for query, code in enumerate(codes):
        distances = np.bitwise_count(codes ^ code).sum(axis=1)
        ahead = sorted(
            (distances[row], ranks[row], row) for row in np.flatnonzero((ranks < ranks[query]) & (distances <= RADIUS))
        )
        expected += [(query, row, far) for (far, _, row), radius in zip(ahead, RADII, strict=False) if far <= radius]
    assert search(codes, ranks) == expected


def test_a_huge_group_takes_little_room_and_points_at_its_best():
    codes = random_codes(20_000)
    codes[::4] = codes[0]
    ranks = np.arange(len(codes))
    assert len(Members(EXHAUSTIVE, EXHAUSTIVE.of(codes), ranks).rows) == 15_000 + CROWD
    found = search(codes, ranks, queries=slice(0, None, 4))
    assert len(found) <= len(RADII) * 5000
    assert {query for query, member, _ in found if member == 0} == set(range(4, 20_000, 4))


@pytest.mark.parametrize("count", [0, 1, 3])
def test_tiny_datasets(count):
    assert len(search(np.repeat(random_codes(1), count, axis=0), np.arange(count))) == count * (count - 1) // 2


def test_a_code_has_the_same_cells_in_any_company():
    codes = random_codes(600)
    axes = fit_axes(codes)
    together, alone = visits_of(LAYOUT, axes, codes), visits_of(LAYOUT, axes, codes[-1:])
    for mask, count in ((together.probes, PROBES), (together.memberships, MEMBERSHIPS)):
        assert set(np.bincount(together.code, np.bitwise_count(mask).sum(axis=1))) == {count}
    assert not (together.memberships & ~together.probes).any()
    for field in ("partition", "probes", "memberships"):
        assert np.array_equal(getattr(together, field)[together.code == 599], getattr(alone, field))


@pytest.mark.parametrize("stored_share", [0, 0.6])
def test_a_partition_gives_the_nearest_of_the_pairs_that_share_a_cell(stored_share):
    codes, ranks = families(900)
    (_, rows), *_ = routed(LAYOUT, fit_axes(codes), entries(IN_CELLS, codes, ranks), asking=True)
    is_stored = rows["rank"].to_numpy() < stored_share * len(codes)
    asking = rows.filter(~is_stored).take(np.random.default_rng(0).permutation((~is_stored).sum()))
    found = triples(search_partition(asking, by_cell(rows.filter(is_stored))))

    numbers, scanned, expected = np.array(rows["key"].to_pylist(), int), IN_CELLS.of(codes), set()
    memberships = np.array(list(map(int.from_bytes, rows["memberships"].to_pylist())))
    for row in asking.to_pylist():
        met = numbers[(memberships & int.from_bytes(row["probes"]) > 0) & (ranks[numbers] < row["rank"])]
        met = met[np.bitwise_count(SCREEN.of(scanned[met] ^ scanned[int(row["key"])])).sum(axis=1) <= SCREEN.radius]
        distances = np.bitwise_count(scanned[met] ^ scanned[int(row["key"])]).sum(axis=1)
        nearest = [n for n in np.lexsort((ranks[met], distances))[:2] if distances[n] <= IN_CELLS.radius]
        expected |= {(int(row["key"]), met[n], 2 * distances[n]) for n in nearest}
    assert len(found) == len(expected) > 500 and set(found) == expected


def members(images):
    """Each is a key and a segment, and is in two cells."""
    rows = [
        {"cell": (key + step) % 8, "key": str(key), "home": home, "rank": key, "scanned": key.to_bytes(128)}
        for key, home in images
        for step in (0, 3)
    ]
    return pa.Table.from_pylist(rows, runs.RUN)


def held(store, its_runs, cell):
    rows = read_cells(store, its_runs, np.array([cell])).to_pylist()
    return sorted((int(row["key"]), row["home"]) for row in rows if row["cell"] == cell)


def test_runs_hold_what_a_set_would_and_stay_few(tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "MIN_GROUP_ROWS", 4)
    store, random, its_runs = Store(tmp_path), np.random.default_rng(0), []
    possible, present, counts = [(key, home) for key in range(150) for home in "ab"], set(), set()
    for size in [200, *random.integers(1, 9, 60)]:
        turned = {possible[n] for n in random.choice(len(possible), size, replace=False)}
        its_runs = with_change(store, its_runs, members(turned - present), members(turned & present))
        present ^= turned
        counts.add(len(its_runs))
        cell = int(random.integers(8))
        assert held(store, its_runs, cell) == sorted(at for at in present if cell in (at[0] % 8, (at[0] + 3) % 8))
    assert 3 <= max(counts) <= 4


@pytest.mark.parametrize("protocol", ["", "memory:/"])
def test_only_the_probed_cells_are_read_and_a_rewritten_run_still_serves(tmp_path, protocol):
    store = Store(f"{protocol}{tmp_path}")
    [run] = with_change(store, [], members((key, "a") for key in range(2000)), None)
    assert set(read_cells(store, [run], np.array([2, 5]))["cell"].to_pylist()) == {2, 5}
    before = held(store, [run], 2)
    store.write(run.path, parquet_bytes(store.read_table(run.path).filter(pc.field("key") != "2")))
    assert [(2, "a"), *held(store, [run], 2)] == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:20_000] + bytes([content[20_000] ^ 1]) + content[20_001:],
        lambda content: parquet_bytes(pa.table({"key": ["a"]})),
        None,
    ],
)
def test_damage_to_a_run_is_noticed(tmp_path, damage):
    store = Store(tmp_path)
    [run] = with_change(store, [], members((key, "a") for key in range(2000)), None)
    store.write(run.path, damage(store.read(run.path))) if damage else store.remove(run.path)
    with pytest.raises(DamagedRunError):
        read_cells(store, [run], np.arange(8))


def test_a_store_that_refuses_is_not_taken_for_damage(tmp_path, monkeypatch):
    store = Store(f"memory:/{tmp_path}")
    [run] = with_change(store, [], members([(1, "a")]), None)
    monkeypatch.setattr(store.fs, "cat_ranges", lambda *_: [ValueError("the token has expired")])
    with pytest.raises(StoreUnavailable, match="expired"):
        read_cells(store, [run], np.arange(8))


@pytest.mark.parametrize("new_share", [1, 0.02])
def test_the_cost_of_an_image_does_not_grow_with_the_dataset(new_share):
    plans = {(new := int(10**n * new_share)): plan_search(10**n, new, workers=64) for n in (6, 7, 8, 9)}
    for count in ("bytes_read", "bytes_shuffled", "max_candidate_bytes", "files_opened", "bytes_written"):
        each = [getattr(plan, count) / new for new, plan in plans.items()]
        assert max(each) <= 2 * min(each), count
    assert all(plan.task_bytes < 1e9 and plan.block_rows >= 32 for plan in plans.values())


def test_a_few_images_read_a_bounded_part_of_any_index():
    assert all(plan_search(10**n, 200, workers=2).bytes_read < 200 * 100e6 for n in (6, 7, 8, 9))
