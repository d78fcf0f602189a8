import math
from collections import Counter
from functools import partial
from random import Random

import pyarrow as pa
import pytest

from pairloom.curation.core.store import Store
from pairloom.pipelines.engine import calls, parcels, routing
from pairloom.pipelines.engine.engine import Engine, Runner
from tests.pipelines.engine.shuffles import go_home, listed, numbers, spread, spread_oddly
from tests.upkeep import in_this_process  # noqa: F401


@pytest.mark.parametrize("workers", [2, 64, 256])
@pytest.mark.parametrize("task_rows", [2_000, 16_000])
@pytest.mark.parametrize("millions", [1, 10, 100, 1000])
def test_blocks_keep_a_useful_size_and_relays_a_bounded_one(millions, task_rows, workers):
    rows = millions * 10**6
    tasks, buckets = math.ceil(rows / task_rows), routing.bucket_count(rows, workers)
    assert rows / buckets <= routing.ROWS_PER_BUCKET
    # Stages go from tasks to buckets, and then to segments, which are about as many as the tasks.
    for senders, receivers in [(tasks, buckets), (buckets, tasks)]:
        levels = [senders * receivers]
        if routing.needs_relays(tasks, rows, workers) and rows / levels[0] < routing.USEFUL_ROWS:
            routes, groups = routing.relays_for(senders, rows // senders)
            levels = [senders * routes, groups * receivers]
            assert rows / (routes * groups) <= routing.ROWS_PER_ROUTE * routing.SENDERS_PER_GROUP
        for blocks in levels:
            assert blocks <= routing.FEW_BLOCKS or rows / blocks >= 64


def test_a_stage_that_counts_tables_gets_relays_too():
    assert routing.needs_relays(60_000, rows=60_000, workers=1) and not routing.needs_relays(100, 10**6, 8)


@pytest.fixture
def run(tmp_path):
    with Engine(Store(tmp_path), Runner(workers=1), "") as engine:
        yield partial(engine.run, "Shuffling", total=0)


@pytest.fixture
def traffic(monkeypatch):
    """The rows of each block, by the number of the step that sent it and by the key that it went to."""
    sent, addressed = {}, calls.addressed

    def noting(step, key, received, contents):
        for to, blocks in contents.items():
            sent.setdefault(step, {}).setdefault(to, []).extend(block.rows for block in blocks)
        return addressed(step, key, received, contents)

    monkeypatch.setattr(calls, "addressed", noting)
    return sent


def with_small_bounds(monkeypatch):
    for name, bound in {"MANY_TASKS": 0, "USEFUL_ROWS": 16, "ROWS_PER_ROUTE": 32, "SENDERS_PER_GROUP": 16}.items():
        monkeypatch.setattr(routing, name, bound)


def test_two_levels_give_the_results_of_one(run, traffic, monkeypatch):
    direct = run(range(30), spread_oddly, go_home, listed)
    assert len(traffic) == 3 and any(name.startswith("no rows") for name in direct[-1][1]["keys"])
    with_small_bounds(monkeypatch)
    monkeypatch.setattr(routing, "ROWS_PER_BUCKET", 20)
    assert run(range(30), spread_oddly, go_home, listed) == direct and len(traffic) == 5


def test_a_real_shuffle_has_the_blocks_that_the_arithmetic_says(run, traffic, monkeypatch):
    with_small_bounds(monkeypatch)
    tasks, buckets, count = 48, 48, 96
    results = run(range(tasks), partial(spread, buckets, count), go_home, listed)
    assert [found["rows"] for _, found in results[:-1]] == [
        sorted(numbers(task, count)["value"].to_pylist()) for task in range(tasks)
    ]
    routes, groups = routing.relays_for(tasks, count)
    blocks = Counter({step: sum(map(len, keys.values())) for step, keys in traffic.items()})
    assert (blocks[0], blocks[1]) == (tasks * routes, groups * buckets) == (192, 192)
    # No stage said how many senders the second shuffle has. One level would take about 2,000 blocks for each.
    assert blocks[2] + blocks[3] < 600
    assert max(sum(rows) for step in (0, 2) for rows in traffic[step].values()) <= 32 * 16


def test_a_large_block_travels_in_bounded_pieces(monkeypatch):
    monkeypatch.setattr(parcels, "MAX_BLOCK_BYTES", 10_000)
    random = Random(0)
    table = pa.table({"noise": [random.randbytes(random.choice([10, 10, 10, 4000])) for _ in range(400)]})
    pieces = [content for content, _ in parcels.packed(table)]
    assert max(map(len, pieces)) <= 10_100 and pa.concat_tables(map(parcels.unpacked, pieces)) == table
