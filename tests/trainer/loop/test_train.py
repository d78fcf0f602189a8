"""The loop with selection in its own process, which is quick. test_ray.py holds the actors to it."""

from collections import Counter

import numpy as np
import pytest

import pairloom
from pairloom.curation.selection.settings import SelectionSettings
from pairloom.trainer.config.settings import AugmentSettings
from pairloom.trainer.loop.local import train_locally
from pairloom.trainer.model.loading import load_model
from pairloom.trainer.model.locator import Locator
from tests import drawing
from tests.trainer.breaking import outcome, train_until_crash
from tests.trainer.small import DECODER, DENSE, NAFLEX, small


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


@pytest.mark.parametrize(("every", "crash_step"), [(7, 3), (7, 8), (10, 11), (7, 20)])
def test_resumed_run_equals_the_unbroken_one(embedded, unbroken, tmp_path, every, crash_step):
    crashed = train_until_crash(embedded, tmp_path, small(checkpoint_every=every), crash_step)
    assert crashed.step == (crash_step - 1) // every * every
    resumed = train_locally(embedded, str(tmp_path), small())
    assert outcome(resumed) == outcome(unbroken)
    assert (np.diff(resumed.metrics()["seconds"]) > 0).all()


def test_three_epochs_train_on_every_sample_three_times_and_an_empty_one_is_refused(embedded, tmp_path):
    settings = small(steps=30, batch_size=20, selection={"policy": "uniform"})
    run = train_locally(embedded, str(tmp_path / "run"), settings)
    assert Counter(run.selections()["sample"].to_pylist()) == dict.fromkeys(embedded.samples()["sample"].to_pylist(), 3)
    assert run.metrics()["examples"][-1].as_py() == 600
    with pytest.raises(pairloom.UsageError, match="only 200 samples with a text, of which 200 are held out"):
        train_locally(embedded, str(tmp_path / "empty"), settings.changed({"selection.held_out": 200}))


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
    # The log keeps four binary digits.
    np.testing.assert_allclose(chosen["student_loss"], expected, rtol=2**-4, atol=0.02)


def test_diverged_run_stops_with_a_reason(embedded, tmp_path):
    with pytest.raises(pairloom.PairloomError, match="not finite"):
        train_locally(embedded, str(tmp_path), small(optimizer={"learning_rate": 1e30}))


PHASES = {"steps": 40, "checkpoint_every": 3, "resolution.start": 0.9, "finetune.share": 0.25}
PATCHES_OF_FOUR = {"resolution": {"image_size": 24, "patch_size": 4}}


@pytest.fixture(scope="module")
def phased(embedded, tmp_path_factory):
    settings = small(DECODER, DENSE, PHASES, PATCHES_OF_FOUR, {"self_distillation.start": 0.7})
    return train_locally(embedded, str(tmp_path_factory.mktemp("phased")), settings)


def test_phases_follow_each_other_with_their_own_losses_and_one_count(phased):
    rows = phased.metrics().to_pylist()
    losses = [
        (row["phase"], *sorted(name[5:] for name in row if name[:5] == "loss_" and row[name] is not None))
        for row in rows
    ]
    assert Counter(losses) == {
        ("pretraining", "caption", "contrastive", "grounded", "referring"): 21,
        ("dense", "caption", "contrastive", "grounded", "local", "masked", "referring"): 6,
        ("resolution", "caption", "contrastive", "grounded", "local", "masked", "referring"): 3,
        ("finetuning", "contrastive"): 10,
    }
    # More than three passes over the 200 samples.
    assert [row["examples"] for row in rows] == list(range(16, 641, 16)) and len(phased.selections()) == 640
    assert [row["offered"] > 16 for row in rows] == [False] * 30 + [True] * 10
    model = load_model(phased.url)
    assert (model.architecture.patch_size, model.preprocessor.image_size) == (4, 24)


def test_a_run_that_is_broken_in_every_phase_equals_the_unbroken_one(embedded, phased, tmp_path):
    # Within each phase, and where one ends and the next begins.
    for checkpoint in (9, 21, 24, 27, 30, 36):
        done = pairloom.open_run(tmp_path).step if checkpoint > 9 else 0
        assert train_until_crash(embedded, tmp_path, phased.record.settings, checkpoint + 2 - done).step == checkpoint
    assert outcome(train_locally(embedded, str(tmp_path), phased.record.settings)) == outcome(phased)


def test_the_decoder_outlives_its_phases_and_gives_boxes(phased, unbroken):
    images = [np.zeros((30, 50, 3), np.uint8), np.full((90, 20, 3), 200, np.uint8)]
    boxes = Locator.of_run(phased.url).locate(images, ["a square", "ein Kreis " * 40])
    assert boxes.shape == (2, 4) and (boxes[:, :2] <= boxes[:, 2:]).all() and 0 <= boxes.min() <= boxes.max() <= 1
    with pytest.raises(pairloom.UsageError, match="has no decoder"):
        Locator.of_run(unbroken.url)


def test_an_image_with_several_phrases_is_encoded_once(phased):
    locator, encoded = Locator.of_run(phased.url), []
    first, second = (np.asarray(drawing.picture(seed)) for seed in (0, 1))
    asked = [(first, "red"), (second, "red"), (first, "ein Boot"), (second, "garden stone"), (first, "horse")]
    one_by_one = np.concatenate([locator.locate([image], [phrase]) for image, phrase in asked])
    locator._tower.trunk.blocks[0].register_forward_hook(lambda _, inputs, __: encoded.append(len(inputs[0])))
    np.testing.assert_array_equal(locator.locate(*zip(*asked, strict=True)), one_by_one)
    assert encoded == [2]


def test_a_naflex_run_ends_in_a_model_that_keeps_aspects(embedded, tmp_path):
    run = train_locally(embedded, str(tmp_path), small(DECODER, NAFLEX, PHASES, steps=12))
    assert run.metrics()["phase"].unique().to_pylist() == ["pretraining", "resolution", "finetuning"]
    assert load_model(run.url).preprocessor.shape_for(20, 80) == (16, 64)
