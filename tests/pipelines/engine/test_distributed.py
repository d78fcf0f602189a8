import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import pytest
from PIL import ImageOps

import pairloom
from benchmarks.drawn_photos import drawn_photo
from pairloom.curation.core import credentials
from pairloom.curation.core.store import Store
from pairloom.curation.core.uploads import Upload
from pairloom.curation.dataset import leases
from pairloom.curation.dataset.verify import problems
from pairloom.pipelines.engine import passwords, routing, runners
from pairloom.pipelines.engine.engine import Engine, Runner
from tests import commands
from tests.curation.fetching.web import Site, status
from tests.drawing import encoded, picture, rows, write_table
from tests.object_store import KEY, SECRET, answers, free_ports, s3_server
from tests.pipelines.engine.shuffles import go_home, listed, spread_oddly
from tests.upkeep import (
    files_of,
    in_this_process,  # noqa: F401
    run_on,
)

DASK = str(Path(sys.executable).with_name("dask"))
ON_LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as url:
        yield url


@contextmanager
def dask_cluster(folder):
    """A scheduler and two workers that hash strings differently, and that nothing restarts."""
    pytest.importorskip("distributed")
    (port,) = free_ports(1)
    with ExitStack() as stack:

        def start(*arguments, seed):
            log, environment = stack.enter_context((folder / f"{seed}.log").open("w")), {"PYTHONHASHSEED": str(seed)}
            command = [DASK, *arguments, *ON_LOOPBACK]
            process = stack.enter_context(subprocess.Popen(command, env=os.environ | environment, stderr=log))
            stack.callback(process.kill)
            return process

        start("scheduler", f"--port={port}", seed=1)
        address = f"tcp://127.0.0.1:{port}"
        workers = [start("worker", address, "--nthreads=1", "--no-nanny", seed=seed) for seed in (2, 3)]
        commands.wait_for(
            lambda: answers(port) and all("Registered" in (folder / f"{n}.log").read_text() for n in (2, 3))
        )
        yield address, workers


def test_dask_on_s3_gives_the_local_version_though_a_worker_is_killed(bucket, tmp_path):
    photo, store = drawn_photo(0), Store(bucket)
    copies = [{"image": encoded(image), "text": "A harbour"} for image in (photo, ImageOps.mirror(photo), picture(0))]
    with Site() as site, dask_cluster(tmp_path) as (scheduler, workers):
        urls = [{"url": url, "text": "A wall of coloured noise"} for url in site.urls(70)]
        for name, table in {"rows": rows([*range(70), *range(5)]), "copies": copies, "urls": urls}.items():
            store.write(f"in/{name}.parquet", write_table(tmp_path / name, table).read_bytes())
        site.routes["/list.csv?token=hunter2"] = f"url,text\n{site.url}/70.jpg,A listed wall\n".encode()
        site.routes["/list.csv"] = status(403)
        sources = [f"{bucket}/in/*.parquet", f"{site.url}/list.csv?token=hunter2"]
        local = pairloom.curate(sources, tmp_path / "local", settings={"fetch.allow_private": True}, workers=1)

        def kill_a_worker(request):
            workers[0].kill()
            request.send_picture()

        # By then both workers hold shuffled rows, and images are on their way to packs.
        site.routes["/40.jpg"] = kill_a_worker
        options = ["--runner=dask", f"--scheduler={scheduler}", "--set=fetch.allow_private=true"]
        done = commands.run("curate", *sources, "--out", f"{bucket}/dataset", *options)
        assert workers[0].poll() == -9 and workers[1].poll() is None
        with pytest.raises(pairloom.PairloomError, match="cannot work on memory://"):
            Engine(Store("memory://not-shared"), Runner(name="dask", scheduler=scheduler), "")
    remote = pairloom.open_dataset(f"{bucket}/dataset")
    assert remote.ledger() == local.ledger() and remote.manifest.parts == local.manifest.parts
    assert set(remote.report()["reasons"]) >= {"exact_duplicate", "near_duplicate"} and problems(remote) == []
    printed = [done.stdout, done.stderr, *(log.read_text() for log in tmp_path.glob("*.log"))]
    for content in [*files_of(remote.url).values(), *map(str.encode, printed)]:
        assert not any(secret.encode() in content for secret in (KEY, SECRET, "hunter2"))


STARTED, ENDED = threading.Event(), threading.Event()


def waiting(_):
    STARTED.set()
    ENDED.wait()
    return []


@pytest.fixture
def cluster():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **options) as started:
        yield started


def test_relays_work_on_dask_and_its_workers_forget_the_passwords(cluster, tmp_path, monkeypatch):
    with Engine(Store(tmp_path), Runner(workers=1), "") as engine:
        expected = engine.run("Shuffling", range(12), spread_oddly, go_home, listed, total=0)
    monkeypatch.setattr(routing, "MANY_TASKS", 0)
    with (
        Engine(Store(tmp_path), Runner(name="dask", scheduler=cluster.scheduler_address), "") as engine,
        credentials.applied({"https://host/a": "https://me:hunter2@host/a"}),
    ):
        assert engine.run("Shuffling", range(12), spread_oddly, go_home, listed, total=0) == expected
        assert not passwords.lent and not any(engine.scratch in name for name in cluster.scheduler.worker_plugins)


def test_a_pipeline_that_the_cluster_cancels_is_not_taken_for_done(cluster, tmp_path):
    import distributed

    with (
        distributed.Client(cluster, set_as_default=False) as operator,
        Engine(Store(tmp_path), Runner(name="dask", scheduler=cluster.scheduler_address), "") as engine,
        ThreadPoolExecutor() as pool,
    ):
        stage = pool.submit(engine.run, "Waiting", [1], waiting, print, total=1)
        commands.wait_for(lambda: STARTED.is_set() or stage.done())
        wanted = [key for key, task in cluster.scheduler.tasks.items() if task.who_wants]
        operator.cancel([distributed.Future(key, operator) for key in wanted], force=True)
        error = stage.exception()
        ENDED.set()
    assert "cancelled a pipeline" in str(error)


def test_tasks_that_the_scheduler_left_queued_are_started(cluster, tmp_path, monkeypatch):
    scheduler, start_queued = cluster.scheduler, cluster.scheduler.stimulus_queue_slots_maybe_opened

    def only_when_nudged(stimulus_id):
        if any(str(key).startswith("int-") for key in scheduler.tasks):
            monkeypatch.setattr(scheduler, "stimulus_queue_slots_maybe_opened", start_queued)
            start_queued(stimulus_id=stimulus_id)

    monkeypatch.setattr(runners, "_NUDGE_SECONDS", 1)
    monkeypatch.setattr(scheduler, "stimulus_queue_slots_maybe_opened", only_when_nudged)
    with Engine(Store(tmp_path), Runner(name="dask", scheduler=cluster.scheduler_address), "") as engine:
        assert engine.run("Shuffling", range(12), spread_oddly, go_home, listed, total=0)
    assert scheduler.stimulus_queue_slots_maybe_opened == start_queued


@pytest.mark.parametrize("loses_a_worker", [True, False])
def test_a_job_starts_again_only_if_it_failed_after_losing_a_worker(cluster, tmp_path, monkeypatch, loses_a_worker):
    run_on_dask, source = runners.run_on_dask, write_table(tmp_path / "a.parquet", rows(range(4)))

    def fail_once(*_):
        monkeypatch.setattr(runners, "run_on_dask", run_on_dask)
        if loses_a_worker:
            cluster.scale(1)
            commands.wait_for(lambda: len(cluster.scheduler.workers) == 1)
        raise KeyError("a text")

    cluster.scale(2)
    commands.wait_for(lambda: len(cluster.scheduler.workers) == 2)
    monkeypatch.setattr(runners, "run_on_dask", fail_once)
    options = {"runner": "dask", "scheduler": cluster.scheduler_address, "settings": {"dedup.near": False}}
    with nullcontext() if loses_a_worker else pytest.raises(KeyError):
        assert len(pairloom.curate(source, tmp_path / "out", workers=1, **options)) == 4


def test_a_folders_marker_in_a_bucket_is_no_entry(bucket):
    store = Store(f"{bucket}/marked")
    store.fs.call_s3("put_object", Bucket="pairs", Key="marked/a/")
    store.write("a/b", b"1")
    assert store.names("a") == ["a/b"] and store.sizes("a") == {"a/b": 1}


def test_two_writers_a_takedown_compact_and_gc_on_s3(bucket, tmp_path):
    out, settings = f"{bucket}/shared", {"dedup.near": False}
    sources = [write_table(tmp_path / f"{n}.parquet", rows(range(4 * n, 4 * n + 4))) for n in range(2)]
    with ThreadPoolExecutor() as pool:
        first, second = sorted(
            pool.map(lambda at: pairloom.curate(at, out, settings=settings, workers=1), sources), key=len
        )
    assert [(dataset.version, len(dataset)) for dataset in (first, second)] == [(1, 4), (2, 8)]
    sample = first.samples().slice(0, 1)
    key, text, (pixels,) = sample["sample"][0].as_py(), sample["texts"][0][0]["text"].as_py(), first.jpegs(sample)
    run = run_on(first, f"{bucket}/run", {2: (key, text)}, checkpoints=[4])

    assert pairloom.takedown(out, key, workers=1)["runs"] == [{"run": run.url, "steps": [2], "checkpoints": [4]}]
    assert not any(pixels in content or text.encode() in content for content in files_of(out).values())
    assert run.selections()["text"].to_pylist() == [None] and problems(pairloom.open_dataset(out, 1)) == []
    compacted = pairloom.compact(out, workers=1)
    assert pairloom.gc(out, keep=1)["versions_removed"] == [1, 2]
    assert (len(compacted), problems(compacted), len(Store(out).sizes("shards"))) == (7, [], 1)


def test_of_many_exclusive_writers_one_wins_and_a_failed_write_leaves_nothing(bucket):
    store = Store(f"{bucket}/race")

    def wins(number):
        try:
            return bool(store.write("manifest", b"%d" % number * 10_000, exclusive=True))
        except FileExistsError:
            return False

    with ThreadPoolExecutor(8) as pool:
        (winner,) = (number for number, won in enumerate(pool.map(wins, range(8))) if won)
    with pytest.raises(OSError, match="full"), Upload(store) as upload:
        upload.write(b"half")
        raise OSError("disk full")
    assert files_of(store.url()) == {"manifest": b"%d" % winner * 10_000}


def test_a_lease_on_s3_ends_with_its_holder_or_by_expiring(bucket, monkeypatch):
    store = Store(f"{bucket}/leases")
    with leases.Lease(store, "lock") as lease:
        assert leases.leases(store, "lock") == {lease.name: True}
        monkeypatch.setattr(leases, "EXPIRY_SECONDS", 0)
        with leases.exclusive_lock(store):
            assert lease.name not in leases.leases(store, "lock")
    assert leases.leases(store, "lock") == {}
