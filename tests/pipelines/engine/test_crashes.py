import resource
import signal
import subprocess

import pytest

import pairloom
from tests import commands
from tests.drawing import rows, write_table


@pytest.fixture(scope="module")
def arguments(tmp_path_factory, reference):
    source = write_table(tmp_path_factory.mktemp("source") / "pairs.parquet", rows([*range(1000), *range(20)]))
    return ["curate", source, "--embed", "--set", f"embed.model={reference}", "--set", "dedup.near=false", "--out"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, arguments):
    commands.run(*arguments, out := tmp_path_factory.mktemp("unbroken"))
    return pairloom.open_dataset(out)


def test_killed_job_resumes_without_redoing_anything(tmp_path, arguments, unbroken):
    finished = {}
    for stage in ("done/ingest/*", "embeddings/*/*/image/*"):
        job = commands.start(*arguments, tmp_path)
        files = commands.wait_for(lambda stage=stage: list(tmp_path.glob(f"staging/{stage}")))
        finished |= {file: file.stat().st_mtime_ns for file in files}
        commands.kill_and_expect_no_orphans(job)
        assert not (tmp_path / "versions").exists()
    commands.run(*arguments, tmp_path)
    resumed = pairloom.open_dataset(tmp_path)
    assert resumed.ledger() == unbroken.ledger() and resumed.manifest.parts == unbroken.manifest.parts
    assert finished == {file: file.stat().st_mtime_ns for file in finished}


def test_killed_workers_are_replaced(tmp_path, arguments, unbroken):
    job = commands.start(*arguments, tmp_path)
    commands.wait_for(lambda: list(tmp_path.glob("staging/done/ingest/*")))
    for worker in job.children():
        worker.kill()
    _, errors = job.communicate(timeout=180)
    assert job.returncode == 0 and "starts again on a new one" in errors
    assert pairloom.open_dataset(tmp_path).manifest.parts == unbroken.manifest.parts


def test_full_disk_fails_the_job_in_one_line_and_a_rerun_finishes_it(tmp_path, arguments, unbroken):
    def room_for_packs_but_not_shards():
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))

    command = [commands.PAIRLOOM, *map(str, arguments), tmp_path]
    failed = subprocess.run(command, preexec_fn=room_for_packs_but_not_shards, capture_output=True, text=True)
    assert failed.returncode == 1 and "cannot write the shard" in failed.stderr.splitlines()[-1]
    assert not (tmp_path / "versions").exists() and not list(tmp_path.glob("shards/*"))
    commands.run(*arguments, tmp_path)
    assert pairloom.open_dataset(tmp_path).manifest.parts == unbroken.manifest.parts


def test_interrupt_stops_with_one_line(tmp_path, arguments):
    job = commands.start(*arguments, tmp_path)
    commands.wait_for(lambda: list(tmp_path.glob("staging/done/ingest/*")))
    workers = job.children()
    job.send_signal(signal.SIGINT)
    _, errors = job.communicate(timeout=60)
    assert job.returncode == 130 and "Traceback" not in errors
    assert all(map(commands.is_gone, workers))
