"""The way that runners other than the local one take, on a runner that works in this process."""

import base64
import bz2
import json
import os
import pickle
import subprocess
import sys
import time
from collections import Counter
from functools import partial

import pyarrow as pa
import pytest
from apache_beam.metrics import MetricsFilter
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from pairloom.curation.core import credentials
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.store import Store
from pairloom.pipelines.engine import calls, fitness, meters, parcels, passwords, shelf
from pairloom.pipelines.engine.engine import Engine, Runner
from pairloom.pipelines.engine.processes import WorkerPool
from pairloom.pipelines.engine.spool import new_spool
from pairloom.pipelines.engine.stage import Hints, Stage
from pairloom.pipelines.engine.steps import Block, advance
from tests.upkeep import files_of, in_this_process  # noqa: F401

NAME, WHOLE = "https://host/list.csv", "https://me:hunter2@host/list.csv"


class Watched(FnApiRunner):
    def run_pipeline(self, pipeline, options):
        Watched.graph = pipeline.to_runner_api()
        Watched.before()
        Watched.result = super().run_pipeline(pipeline, options)
        Watched.after()
        return Watched.result


@pytest.fixture
def engine(tmp_path):
    Watched.before = Watched.after = lambda: None
    runner = Runner(name=f"{__name__}.Watched", options=["--model_accelerator=type:nvidia-l4;count:1"])
    with Engine(Store(tmp_path), runner, "") as started:
        yield started


def stop():
    raise InterruptedError


def spread(task):
    advance(2)
    return [Block(str(key), "numbers", pa.table({"n": [task]})) for key in range(task % 4)]


def add_up(_, tables):
    return sum(tables["numbers"]["n"].to_pylist())


def whole_url(_):
    return credentials.given() == {NAME: WHOLE}


def step_payloads():
    """The pickles of the graph's DoFns, which Beam compresses."""
    for transform in Watched.graph.components.transforms.values():
        if transform.spec.urn == "beam:transform:pardo:v1":
            encoded = beam_runner_api_pb2.ParDoPayload.FromString(transform.spec.payload).do_fn.payload
            yield bz2.decompress(base64.b64decode(encoded))


def test_the_graph_is_as_small_for_many_tasks_as_for_few_and_holds_no_password(engine, tmp_path):
    Watched.before, sizes = stop, []
    for count in (10, 200_000):
        tasks = [f"staging/records/{number:024x}.parquet" for number in range(count)]
        with credentials.applied({NAME: WHOLE}), pytest.raises(InterruptedError):
            engine.run("Reading", tasks, partial(max, tasks), total=count)
        sizes.append(Watched.graph.ByteSize())
        payloads, files = list(step_payloads()), files_of(tmp_path).values()
        assert any(engine.scratch.encode() in payload for payload in payloads)
        assert not any(b"hunter2" in held for held in [Watched.graph.SerializeToString(), *payloads, *files])
    assert sizes[1] < 1.02 * sizes[0] < 50_000 and max(map(len, files)) == shelf.FILE_BYTES


def test_results_come_in_a_file_for_each_bundle_and_counters_reach_the_runner(engine, tmp_path, monkeypatch):
    monkeypatch.setattr(shelf, "FILE_BYTES", 1000)
    monkeypatch.setattr(shelf, "TASKS_PER_PAGE", 7)
    assert engine.run("Negating", range(300), int.__neg__, total=300) == [-n for n in range(300)]
    assert len(list(tmp_path.glob("**/results/*"))) == 1 and not list(tmp_path.glob("**/progress/*"))
    assert engine.run("Adding", range(8), spread, add_up, total=16, unit="rows") == [24, 18, 10]
    found = Watched.result.metrics().query(MetricsFilter().with_step("Adding: 1 spread"))["counters"]
    counters = {counter.key.metric.name: counter.result for counter in found}
    assert counters.pop("block_bytes") and counters == {"calls": 8, "rows": 16, "blocks": 12}


def test_lanes_divide_the_tasks_among_them(tmp_path, monkeypatch):
    monkeypatch.setattr(shelf, "TASKS_PER_PAGE", 4)
    writer = shelf.ShelfWriter(stored := shelf.Shelf(Store(tmp_path), "work"))
    index = writer.add_tasks(range(10))
    writer.finish()
    for start in range(11):
        for end in range(start, 11):
            assert [pickle.loads(stored.read(at)) for at in stored.task_spans(index, start, end)] == [
                *range(start, end)
            ]


def test_steps_carry_their_names_and_hints(engine):
    Watched.before = stop
    for hints, expected in [
        (None, []),
        (Hints(memory_gb=8, accelerator=True), [b"8000000000", b"type:nvidia-l4;count:1"]),
    ]:
        with pytest.raises(InterruptedError):
            engine.run("Adding", [1], partial(spread), add_up, total=1, hints=hints)
        parts = Watched.graph.components
        named = {transform.unique_name: transform for transform in parts.transforms.values()}
        for name in ("Adding: 1 spread", "Adding: 2 add up"):
            assert sorted(parts.environments[named[name].environment_id].resource_hints.values()) == expected


def test_stages_are_fused_and_keep_their_own_names_hints_and_counters(engine):
    stages = [
        Stage("Negating", [int.__neg__], total=8),
        Stage("Again", [abs], total=8, hints=Hints(memory_gb=8)),
        Stage("Adding", [spread, add_up], total=16, unit="rows"),
    ]
    assert engine.chain(range(8), *stages) == [24, 18, 10] and engine.pipelines == 1
    parts = Watched.graph.components
    named = {transform.unique_name: transform for transform in parts.transforms.values()}
    assert {name for name in named if "shuffle" in name} == {"Negating: shuffle 1", "Adding: shuffle 4"}
    hinted = {name for name, at in named.items() if parts.environments[at.environment_id].resource_hints}
    assert hinted == {"Again: 2 abs"}
    (counter,) = Watched.result.metrics().query(MetricsFilter().with_name("rows").with_step("Adding: 3 spread"))[
        "counters"
    ]
    assert counter.result == 16


@pytest.mark.parametrize("changed", [b"spread", b"a task"])
def test_a_stored_task_or_function_that_was_changed_is_not_unpickled(engine, tmp_path, changed):
    def change():
        (file,) = tmp_path.glob("**/work/*")
        file.write_bytes(file.read_bytes().replace(changed, b"add_up"))

    Watched.before = change
    with pytest.raises(PairloomError, match="is damaged: it is not what this job wrote there"):
        engine.run("Adding", ["a task"], spread, add_up, total=1)


def test_a_lost_result_is_noticed_after_a_shuffle_and_a_repeated_bundle_is_harmless(engine, tmp_path):
    def repeat():
        (file,) = tmp_path.glob("**/results/*")
        file.with_name("again").write_bytes(file.read_bytes())
        Watched.repeated = {file, file.with_name("again")}

    def lose_one():
        (file,) = set(tmp_path.glob("**/results/*")) - Watched.repeated
        file.write_text(json.dumps({key: value for key, value in json.loads(file.read_text()).items() if key != "2"}))

    Watched.after = repeat
    assert engine.run("Adding", range(8), spread, add_up, total=0) == [24, 18, 10]
    Watched.after = lose_one
    with pytest.raises(PairloomError, match="Adding: some rows or results were lost"):
        engine.run("Adding", range(8), spread, add_up, total=0)


@pytest.mark.parametrize("fault", [lambda sent: sent[1:], lambda sent: sent[:-1], lambda sent: sent + sent[-1:]])
def test_a_block_that_a_shuffle_loses_or_repeats_is_noticed(engine, monkeypatch, fault):
    addressed = calls.addressed
    monkeypatch.setattr(calls, "addressed", lambda *at: (fault if at[:2] == (0, "000000003") else list)(addressed(*at)))
    with pytest.raises(PairloomError, match="lost or repeated"):
        engine.run("Adding", range(8), spread, add_up, total=0)


def test_two_attempts_at_a_call_may_be_mixed_only_if_they_send_each_key_as_many_rows():
    def sums(**rows):
        sent = {key: [parcels.Payload("tag", b"rows", count) for count in counts] for key, counts in rows.items()}
        totals = Counter()
        for key, (_, _, check, _) in parcels.addressed(1, "key", [("tag", b"rows", 12345, 1)], sent):
            totals[key] = (totals[key] + check) % 2**62
        return totals

    assert sums(a=[1, 2], b=[3], c=[4]) == sums(c=[2, 2], b=[3], a=[3]) != sums(a=[3], b=[4], c=[3])


def test_passwords_come_from_the_workers_environment(engine, monkeypatch):
    with credentials.applied({NAME: WHOLE}):
        with pytest.raises(PairloomError, match=f"lacks the password or signature of {NAME}.*{passwords.VARIABLE}"):
            engine.run("Reading", [1], whole_url, total=1)
        monkeypatch.setenv(passwords.VARIABLE, f"https://other/a b.csv?token=1\n{WHOLE} ")
        assert engine.run("Reading", [1], whole_url, total=1) == [True]


def test_a_worker_with_another_release_or_other_files_is_named(engine, monkeypatch):
    Watched.before = lambda: engine.store.remove(engine.scratch)
    with pytest.raises(PairloomError, match=r"a worker cannot work on .*: it does not see the same files"):
        engine.run("Negating", [1], int.__neg__, total=1)
    real = fitness.objection_to

    def on_a_newer_driver(*arguments):
        objection = real(*arguments)
        objection.__closure__[objection.__code__.co_freevars.index("ours")].cell_contents = "99"
        return objection

    monkeypatch.setattr("pairloom.pipelines.engine.runners.objection_to", on_a_newer_driver)
    with pytest.raises(PairloomError, match=r"it has pairloom .*, and this machine 99; .*sdk_container_image"):
        engine.run("Negating", [1], int.__neg__, total=1)


def test_a_worker_without_pairloom_can_say_so(engine):
    Watched.before = stop
    with pytest.raises(InterruptedError):
        engine.run("Negating", [1], int.__neg__, total=1)
    script = "import pickle, sys; sys.modules['pairloom'] = None; pickle.load(sys.stdin.buffer)[0].setup()"
    done = subprocess.run([sys.executable, "-c", script], input=next(step_payloads()), capture_output=True)
    assert b"it does not have pairloom".hex() in done.stderr.decode().splitlines()[-1]


def test_progress_is_noted_and_read_by_the_clock_and_not_by_the_task(tmp_path, monkeypatch):
    now, store, written = [0.0], Store(tmp_path), []
    monkeypatch.setattr(meters, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    write_note, read_notes, reads = store.write_note, store.read_notes, []
    monkeypatch.setattr(store, "write_note", lambda *note: (written.append(note), write_note(*note)))
    monkeypatch.setattr(store, "read_notes", lambda folder: reads.append(folder) or read_notes(folder))
    count_done = meters.noted_total(store, "progress")
    for task in range(6001):
        now[0] = task / 100
        meters.noting_meter(store, "progress").add(1)
        done = count_done()
    assert (done, len(written), len(reads), len(store.names("progress"))) == (6001, 4, 4, 1)


def test_a_local_pipeline_writes_no_file(tmp_path):
    with Engine(Store(tmp_path), Runner(workers=2), "") as local:
        assert local.run("Adding", range(8), spread, add_up, total=16) == [24, 18, 10]
        assert os.listdir(tmp_path) == []


def slowly(_):
    advance(1)
    time.sleep(0.6)
    advance(2)
    advance(4)


def test_a_local_worker_tells_its_progress_while_it_works(monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    told = []
    with new_spool() as spool, meters.listening(told.append):
        pool = WorkerPool(1, "json", spool)
        try:
            pool.call(slowly, 0)
        finally:
            pool.close()
    assert told[0] in (1, 3) and sum(told) == 7
