"""A run's version stays until the run finishes or the user forgets it."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

import pairloom
from pairloom.api import train as train_module
from pairloom.cli.main import main
from pairloom.curation.core.blobs import digest
from pairloom.curation.core.store import Store
from pairloom.service.jobs.specs import Gc
from pairloom.trainer.runs.checksums import checksummed_record
from pairloom.trainer.runs.run import known_runs
from tests.drawing import rows, write_table
from tests.upkeep import (
    files_of,
    in_this_process,  # noqa: F401
    run_on,
)

UNIFORM = {"steps": 4, "batch_size": 2, "selection.policy": "uniform"}


@pytest.fixture(scope="module")
def three_versions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("versions")
    for number in range(3):
        source = write_table(folder / "a.parquet", rows(range(10 * number, 10 * number + 4)))
        pairloom.curate(source, folder / "out", settings={"dedup.near": False}, workers=1)
    return folder / "out"


@pytest.fixture
def out(three_versions, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(three_versions, tmp_path / "out")


def paused(out, folder, version=1, checkpoints=(2,)):
    return run_on(pairloom.open_dataset(out, version), folder, {}, checkpoints)


def of_format_1(out, folder, version=1):
    run = paused(out, folder, version)
    Store(out).remove(run.note().name)
    run.store.write("run.json", checksummed_record(run.record.model_copy(update={"id": None})))
    Store(out).write_json(f"runs/{digest(run.url)}.json", {"run": run.url})
    return run


def kept(out, **options):
    return pairloom.gc(out, keep=1, **options)["versions_kept"]


def test_a_hidden_run_keeps_its_version_until_the_printed_command_forgets_it(out, capsys):
    run = paused(out, "my run")
    Path("my run").rename("hidden")
    assert main(["gc", str(out), "--keep=1"]) == 0
    printed = capsys.readouterr().out
    assert "Kept: 1, 3." in printed and f"{run.url} was not reached" in printed
    assert pairloom.verify(out, 1).version == 1

    before = files_of(out)
    assert kept(out, forget_runs="my run/", dry_run=True) == [3] and files_of(out) == before
    with pytest.raises(pairloom.UsageError, match="knows of no run there"):
        pairloom.gc(out, forget_runs=["my rum"])
    assert main([*shlex.split(printed.partition("for good: pairloom")[2]), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["versions_kept"], result["runs_forgotten"], result["unreachable_runs"]) == ([3], [run.url], {})
    assert known_runs(Store(out)) == ({}, {})


def test_a_moved_run_takes_its_note_along_and_a_copy_does_not(out):
    paused(out, "first")
    Path("first").rename("second")
    pairloom.open_run("second").announce_to_dataset()
    pairloom.open_run(shutil.copytree("second", "copy")).announce_to_dataset()
    result = pairloom.gc(out, keep=1)
    assert result["unfinished_runs"] == {str(Path(name).resolve()): 1 for name in ("second", "copy")}
    assert result["unreachable_runs"] == {}


def test_a_folder_that_is_used_again_does_not_free_the_version_of_the_run_that_was_there(out, embedded):
    url = paused(out, "run").url
    Path("run").rename("aside")
    other = pairloom.open_dataset(shutil.copytree(embedded.url, "other"))
    run_on(other, "run", {}, [2])
    assert known_runs(Store(out)) == ({}, {url: "another run has taken its folder"})
    shutil.rmtree("run")
    paused(out, "run", version=2)
    result = pairloom.gc(out, keep=1)
    assert (result["unfinished_runs"], result["kept_for_unreachable_runs"]) == ({url: 2}, {url: [1]})
    assert kept(out, forget_runs="run") == [2, 3]
    assert kept(out, forget_runs="run") == [3]


def test_a_damaged_run_pins_its_own_version_and_a_damaged_note_pins_all(out):
    run = paused(out, "run", version=2)
    run.store.write("run.json", b"{")
    assert kept(out, dry_run=True) == [2, 3]
    Store(out).write(run.note().name, b"[]")
    result = pairloom.gc(out, keep=1)
    assert result["versions_kept"] == [1, 2, 3]
    assert kept(out, forget_runs=list(result["unreachable_runs"])) == [3]


def test_a_note_of_format_1_pins_all_versions_until_gc_has_seen_its_run(out):
    of_format_1(out, "run", version=2)
    Path("run").rename("hidden")
    assert kept(out) == [1, 2, 3]
    Path("hidden").rename("run")
    assert kept(out, dry_run=True) == [2, 3] == pairloom.gc(out, keep=3)["versions_kept"][1:]
    shutil.rmtree("run")
    assert kept(out) == [2, 3]


def test_a_run_of_format_1_on_another_dataset_is_not_taken_for_ours(out):
    run = of_format_1(out, "run")
    run.store.write("run.json", checksummed_record(run.record.model_copy(update={"id": None, "dataset_digest": "x"})))
    assert known_runs(Store(out)) == ({}, {run.url: "another run has taken its folder"})


def test_a_run_that_finished_pins_nothing_once_deleted_but_a_takedown_names_it(out, monkeypatch):
    monkeypatch.setattr(train_module, "launch_and_follow", lambda run, _: run.checkpoints.save(4, 1.0, []))
    run = pairloom.train(pairloom.open_dataset(out, 1), "run", settings=UNIFORM)
    shutil.rmtree("run")
    assert kept(out) == [3]
    assert list(pairloom.takedown(out, "row-20", dry_run=True, workers=1)["unreachable_runs"]) == [run.url]


def test_a_start_that_was_discarded_leaves_no_note(out, monkeypatch):
    def refuse(*_):
        assert known_runs(Store(out))[0]
        raise pairloom.UsageError("too few cores")

    monkeypatch.setattr(train_module, "launch_and_follow", refuse)
    with pytest.raises(pairloom.UsageError, match="too few"):
        pairloom.train(out, "run", settings=UNIFORM)
    assert known_runs(Store(out)) == ({}, {})


def test_a_job_of_the_service_can_forget_a_run(out):
    run = paused(out, "run")
    job = Gc(kind="gc", dataset=str(out), keep=1, forget_runs=[run.url])
    assert main(["gc", *job.arguments(None)]) == 0 and known_runs(Store(out)) == ({}, {})
