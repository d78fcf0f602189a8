from functools import partial
from pathlib import Path

import pytest

from pairloom.curation.core.store import Store
from pairloom.pipelines.engine import routing
from pairloom.pipelines.engine.engine import Engine, Runner
from pairloom.pipelines.engine.stage import Stage
from tests.pipelines.engine.shuffles import count_values, one_task_for_each_ten, spread, with_total


@pytest.fixture(scope="module", params=["local", "apache_beam.runners.portability.fn_api_runner.FnApiRunner", "dask"])
def engine(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))
        with Engine(Store(tmp_path_factory.mktemp("store")), Runner(name=request.param, workers=1), "json") as started:
            yield started


@pytest.mark.parametrize(("tasks", "rows", "relayed"), [(3, 40, False), (3, 40, True), (3, 0, False), (0, 0, False)])
def test_a_plan_gets_all_results_even_if_there_are_none(engine, monkeypatch, tasks, rows, relayed):
    monkeypatch.setattr(routing, "needs_relays", lambda *_: relayed)
    memo, before = engine.memo(), engine.pipelines
    results = engine.chain(
        range(tasks),
        Stage("Counting", [partial(spread, 4, rows), count_values], total=1),
        Stage("Planned", [partial(with_total, memo)], total=1, plan=partial(one_task_for_each_ten, memo)),
        Stage("Fused", [list], total=1),
        Stage("Gathered", [list], total=1, plan=lambda results: [results]),
    )
    assert results == [[[task, tasks * rows] for task in range(tasks * rows // 10)]]
    assert memo.read() == engine.run("Counting", range(tasks), partial(spread, 4, rows), count_values, total=1)
    assert engine.pipelines == before + 1 + bool(tasks)


def test_a_first_stage_plans_from_the_tasks(engine):
    assert engine.chain([1, 3, 2], Stage("Sorting", [int.__neg__], total=3, plan=sorted)) == [-1, -2, -3]
    assert engine.seconds["Sorting"] > 0
