import threading
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pairloom
from benchmarks.dry_run import real_counts
from pairloom.curation.core.store import Store
from pairloom.curation.report.text import estimate_text
from pairloom.curation.sources.splitting import row_ranges
from pairloom.pipelines.engine import runners
from pairloom.pipelines.engine.calls import steps_of
from pairloom.pipelines.engine.stage import Hints, Stage
from pairloom.pipelines.engine.work import StoredWork
from pairloom.pipelines.jobs import dry_run
from pairloom.pipelines.jobs.work_plan import COUNTS
from pairloom.pipelines.stages.ingest import plan
from tests.drawing import jpeg
from tests.upkeep import NoWorkers, in_this_process  # noqa: F401


@pytest.fixture(scope="module", autouse=True)
def one_call_at_a_time():
    """As in a worker, or a call would count what another has read."""
    lock = threading.Lock()

    def call(_, function, *arguments):
        with lock:
            return function(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NoWorkers, "call", call)
        yield


def source(folder, rows):
    table = pa.Table.from_pylist([{"image": jpeg(n) if n % 9 else b"?", "text": f"boat {n}"} for n in range(rows)])
    pq.write_table(table, path := folder / f"{rows}.parquet", row_group_size=64)
    return path


def tried(path, **options):
    """The estimate, and the trials and settings behind it."""
    kept, run_trials = [], dry_run.run_trials
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dry_run, "TRIAL_ROWS", 100)
        patch.setattr(dry_run, "run_trials", lambda at, _: kept.extend([run_trials(at, 1), at.job.settings]) or kept[0])
        return pairloom.dry_run(path, path.parent / "unused", **options), *kept


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    path = source(tmp_path_factory.mktemp("plan"), 200)
    estimate, trials, settings = tried(path, workers=1000)
    return estimate, trials, settings, plan({str(path): settings.source})[0]


@pytest.mark.parametrize(("rows", "near"), [(250, True), (1500, False)])
def test_real_counts_agree_with_the_plan(tmp_path, rows, near):
    path, settings = source(tmp_path, rows), {"dedup.near": near}
    planned = tried(path, workers=1, settings=settings)[0]["plan"]
    real = real_counts([path], tmp_path / "out", 1, settings)["All"]
    assert {name: real[name] for name in COUNTS} == pytest.approx({name: planned[name] for name in COUNTS}, rel=0.2)


def test_the_cost_of_an_image_and_the_memory_stay_bounded_up_to_a_billion_rows(small):
    _, trials, settings, found = small
    plans = []
    for rows in (10**6, 10**7, 10**8, 10**9):
        sizes = [piece.rows for piece in row_ranges(rows, holds_images=True)]
        splits = {size: replace(found.splits[0], rows=size) for size in set(sizes)}
        plans.append(trials.plan([found._replace(splits=[splits[size] for size in sizes])], 256, settings))
    for count in ("bytes_read", "files_opened"):
        each = [planned[count] / planned["rows"] for planned in plans]
        assert max(each) <= 2 * min(each), count
    assert all(max(planned["driver_bytes"], planned["worker_bytes"]) < 4e9 for planned in plans)


def test_the_graph_of_a_billion_rows_is_small(small, tmp_path):
    """Of all stages in one pipeline, each shuffle with its relays."""
    stages = list(
        {id(at.stage): replace(at.stage, total=10**9, planned_tasks=None) for at in small[1].many.usage}.values()
    )
    tasks = range(10**9 // 8192)
    work = StoredWork(Store(tmp_path), "job", tasks, steps := steps_of(stages, len(tasks), 256, None))
    graph = runners._stored_pipeline("FnApiRunner", [], stages, work, [{}] * len(stages), None).to_runner_api()
    assert any(step.name == "relay" for step in steps) and graph.ByteSize() < 5e6 / 4


def test_accelerator_hours_are_those_of_the_steps_that_fed_one(small):
    estimate, trials, settings, found = small
    assert estimate["workers"] == 1000 and "Accelerator-hours: 0.000." in estimate_text(estimate)

    def hours(accelerators):
        counts = Counter(calls=1, seconds=3600, model_requests=5, accelerators=5 * accelerators)
        used = trials.many.usage[0]._replace(stage=Stage("Embedding", [], total=1, hints=Hints()), counts=counts)
        many = trials.many._replace(usage=[used], shape=replace(trials.many.shape, workers=8))
        return trials._replace(many=many).plan([found], 64, settings)["accelerator_hours"]

    assert hours(2) == pytest.approx(200 / trials.many.shape.rows * 2 / 8) and hours(0) is None
