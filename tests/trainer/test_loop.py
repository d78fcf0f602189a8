"""The loop with selection in its own process, which is quick. test_ray.py holds the actors to it."""

import importlib.util
import itertools
import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import pairloom
from pairloom.curation.selection.settings import SelectionSettings
from pairloom.trainer.learner import Learner
from pairloom.trainer.local import train_locally
from pairloom.trainer.settings import AugmentSettings
from tests.trainer.small import small


def outcome(run):
    return run.selections(), run.metrics().select(["step", "loss", "examples", "learning_rate"])


def train_until_crash(dataset, out, settings, crash_step, monkeypatch):
    update = Learner.update

    steps = itertools.count(1)

    def crashing(*arguments):
        if next(steps) == crash_step:
            raise KeyboardInterrupt
        return update(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "update", crashing)
        patch.setattr("pairloom.trainer.logs._SOONEST_SECONDS", 0)
        train_locally(dataset, out, settings)


@pytest.fixture(scope="module")
def unbroken(embedded, tmp_path_factory):
    return train_locally(embedded, str(tmp_path_factory.mktemp("unbroken")), small())


@pytest.mark.parametrize("policy", ["learnability", "easy_reference", "hard_learner", "static", "uniform"])
def test_every_policy_fills_each_batch_with_distinct_images(embedded, tmp_path, policy):
    run = train_locally(embedded, str(tmp_path), small(steps=15, selection={"policy": policy, "scorers": 2}))
    pairs = run.selections().to_pylist()
    assert Counter(step for step, _ in {(pair["step"], pair["sample"]) for pair in pairs}) == dict.fromkeys(
        range(1, 16), 16
    )
    ledger = {(row["sample"], row["text"]) for row in embedded.ledger().to_pylist()}
    assert {(pair["sample"], pair["text"]) for pair in pairs} <= ledger
    assert run.metrics()["examples"].to_pylist() == list(range(16, 241, 16))


@pytest.mark.parametrize("crash_step", [3, 8, 13, 20])
def test_resumed_run_equals_the_unbroken_one(embedded, unbroken, tmp_path, monkeypatch, crash_step):
    train_until_crash(embedded, str(tmp_path), small(), crash_step, monkeypatch)
    assert pairloom.open_run(tmp_path).step == (crash_step - 1) // 7 * 7
    resumed = train_locally(embedded, str(tmp_path), small())
    assert outcome(resumed) == outcome(unbroken)
    assert (np.diff(resumed.metrics()["seconds"]) > 0).all()


def test_damaged_checkpoint_gives_way_to_the_one_before(embedded, unbroken, tmp_path, monkeypatch):
    train_until_crash(embedded, str(tmp_path), small(), 17, monkeypatch)
    weights = tmp_path / "checkpoints/000000014/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"oops")
    assert outcome(train_locally(embedded, str(tmp_path), small())) == outcome(unbroken)


def test_the_live_student_changes_what_is_chosen(embedded, unbroken, tmp_path):
    frozen = train_locally(embedded, str(tmp_path), small(selection={"refresh_every": 100})).selections()
    live = unbroken.selections()
    assert frozen.slice(0, 5 * 16) == live.slice(0, 5 * 16)
    assert frozen["sample"] != live["sample"]


def test_scoring_weights_exist_before_they_are_asked_for():
    settings = SelectionSettings(ahead=3, refresh_every=5)
    assert all(step - 1 - 3 - 5 < settings.weights_step(step) <= max(0, step - 1 - 3) for step in range(1, 100))


def test_a_small_model_learns_its_pairs(embedded, tmp_path):
    settings = small(
        steps=300,
        batch_size=64,
        checkpoint_every=999,
        augment=AugmentSettings().model_dump(),
        optimizer={"learning_rate": 3e-3},
        selection={"gain": 0.1},
    )
    run = train_locally(embedded, str(tmp_path), settings)
    assert pairloom.evaluate_retrieval(run.url, embedded.url)["en"]["text_to_image_r10"] > 0.3


def test_fine_tuning_starts_from_the_given_model(embedded, reference, tmp_path):
    settings = small(steps=2, model={"start_from": reference}, optimizer={"learning_rate": 1e-9})
    run = train_locally(embedded, str(tmp_path), settings)
    # The student still is the reference, so its loss follows from the cached score.
    chosen = run.selections()
    expected = np.logaddexp(0, -(np.exp(2.5) * chosen["reference_score"].to_numpy() - 4))
    np.testing.assert_allclose(chosen["student_loss"], expected, atol=0.1)


def test_diverged_run_stops_with_a_reason(embedded, tmp_path):
    with pytest.raises(pairloom.PairloomError, match="not finite"):
        train_locally(embedded, str(tmp_path), small(optimizer={"learning_rate": 1e30}))


def test_xla_on_four_devices_gives_the_losses_of_torch_and_stops_compiling(embedded, tmp_path):
    if not importlib.util.find_spec("torch_xla"):
        pytest.skip("torch_xla has no wheel for this platform")
    # With these, Adam's bias correction and the decay factor round to 1 along the way, as they do in a long run.
    changes = {"selection": {"policy": "uniform"}, "optimizer": {"beta2": 0.3, "weight_decay": 1e-4}}
    script = f"""
import pairloom
from pairloom.trainer.local import train_locally
from pairloom.trainer.settings import AugmentSettings
from tests.trainer.small import small
settings = small(device="xla", **{changes})
train_locally(pairloom.open_dataset({embedded.url!r}), {str(tmp_path / "xla")!r}, settings)
"""
    # XLA must be imported before the process's first backward pass.
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"CPU_NUM_DEVICES": "4"})
    xla = pairloom.open_run(tmp_path / "xla").metrics()
    plain = train_locally(embedded, str(tmp_path / "torch"), small(**changes)).metrics()
    np.testing.assert_allclose(xla["loss"], plain["loss"], rtol=1e-4)
    assert 0 < xla["compilations"][2].as_py() == xla["compilations"][-1].as_py()
