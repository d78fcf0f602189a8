"""What `train` settles before it starts Ray. Here, training in this process stands in for Ray's."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pairloom
from pairloom.cli.main import main
from pairloom.curation.models.devices import Device, available_kind
from pairloom.curation.selection.plan import plan_scoring
from pairloom.trainer.loop.local import LocalFeed, train_locally
from pairloom.trainer.loop.scoring import scoring_job
from pairloom.trainer.loop.train import train_rank
from tests import drawing
from tests.trainer.breaking import flip_bit, outcome, train_until_crash
from tests.trainer.small import small
from tests.upkeep import in_this_process  # noqa: F401

SHORT = small(steps=4, checkpoint_every=2).model_dump()
no_gpu = pytest.mark.skipif(available_kind("auto") == "cuda", reason="this machine has a GPU")


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    def here(run, launch):
        launches.append(launch)
        dataset = pairloom.open_dataset(launch.dataset, run.record.dataset_version)

        def start_feed(settings, spec):
            return LocalFeed(
                settings, spec, plan_scoring(scoring_job([dataset, *run.further_datasets()], settings, spec, "cpu"))
            )

        train_rank(run, dataset, launch.settings, Device("cpu"), start_feed)

    launches = []
    monkeypatch.setattr("pairloom.api.train.launch_and_follow", here)
    return launches


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        ("resolution.image_size=36", "resolution.image_size=36 is not a multiple of the patch size, 8"),
        ("model.size=B/32 resolution.patch_size=14", "image_size=256 is not a multiple of the patch size, 14"),
        ("model.start_from=REFERENCE selection.image_size=20 finetune.share=0.1", "selection.image_size=20 is not"),
        ("contrastive.weight=0 decoder.weight=1 finetune.share=0.1", "weight of 0 in the finetuning phase"),
        ("model.backbone=resnet19", "is no timm architecture"),
        ("model.backbone=resnet18 resolution.naflex_lengths=9", "naflex_lengths needs an image transformer"),
        ("optimizer.kind=shampoo parallelism=fsdp workers=2", "shampoo needs whole weights"),
        ("selection.resource=scorer", "needs --address"),
        ("batch_size=201", "only 200 samples"),
        pytest.param("device=cuda", "finds no GPU", marks=no_gpu),
        pytest.param("selection.gpus=0.5", "finds no GPU", marks=no_gpu),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(
    embedded, reference, tmp_path, launches, capsys, assignments, message
):
    words = [f"--set={each.replace('REFERENCE', reference)}" for each in assignments.split()]
    assert main(["train", embedded.url, "--out", str(tmp_path / "run"), *words]) == 2
    assert message in capsys.readouterr().err
    assert not launches and not (tmp_path / "run").exists()


def test_a_finished_run_is_trained_again_only_if_its_last_checkpoint_is_damaged(embedded, tmp_path, launches, capsys):
    finished = outcome(pairloom.train(embedded, tmp_path, settings=SHORT))
    pairloom.train(embedded, tmp_path, settings=SHORT)
    assert len(launches) == 1 and "already finished" in capsys.readouterr().err
    with pytest.raises(pairloom.UsageError, match="started with seed=0, not 1"):
        pairloom.train(embedded, tmp_path, settings={"seed": 1})
    flip_bit(tmp_path / "checkpoints/000000004/model.safetensors")
    assert outcome(pairloom.train(embedded, tmp_path)) == finished
    assert "Resuming from step 2." in capsys.readouterr().err


def test_a_run_follows_its_dataset_when_that_moves_and_stays_finished_after_gc(embedded, tmp_path, capsys):
    old = shutil.copytree(embedded.url, tmp_path / "old", ignore=shutil.ignore_patterns("runs"))
    run = pairloom.train(old, tmp_path / "run", settings=SHORT)
    shutil.rmtree(tmp_path / "run/checkpoints/000000004")
    shutil.rmtree(old / "runs")
    new = old.rename(tmp_path / "new")
    assert pairloom.train(new, run.url).step == 4
    assert not old.exists() and len(list(new.glob("runs/*"))) == 1

    new.rename(old)
    pairloom.curate(drawing.write_table(tmp_path / "more.parquet", drawing.rows([200])), old, workers=1)
    assert pairloom.gc(old, keep=1)["versions_removed"] == [embedded.version]
    pairloom.train(old, run.url)
    assert "already finished" in capsys.readouterr().err


@pytest.mark.parametrize("key", ["selection.reference", "distill.teacher"])
def test_a_reference_or_a_teacher_that_trains_on_changes_nothing(embedded, tmp_path, key):
    its_settings = small(steps=6, checkpoint_every=2)
    other = train_until_crash(embedded, tmp_path / "other", its_settings, 3)
    run = pairloom.train(embedded, tmp_path / "run", settings=SHORT | {key: other.url})
    before = outcome(run)
    train_locally(embedded, other.url, its_settings)
    shutil.rmtree(Path(run.url, "checkpoints/000000004"))
    assert outcome(pairloom.train(embedded, run.url, settings=SHORT | {key: other.url})) == before


@pytest.mark.parametrize(
    ("module", "spared"),
    [
        ("pairloom.api.train", "torch ray pairloom.pipelines"),
        ("pairloom.trainer.distributed.cluster.ray_train", "torch"),
        ("pairloom.trainer.loop.scoring", "open_clip timm"),
    ],
)
def test_the_command_rays_controller_and_the_scorers_import_only_what_they_need(module, spared):
    script = f"import sys, {module}; print(*(name for name in sys.argv[1:] if name in sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script, *spared.split()]).split() == []
