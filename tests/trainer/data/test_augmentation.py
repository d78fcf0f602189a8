import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pairloom.trainer.config.settings import AugmentSettings
from pairloom.trainer.data.augmentation import boxes_in_windows, cropped, random_windows
from pairloom.trainer.data.raw_batch import Draws
from tests.trainer.small import DECODER, DENSE, NAFLEX, inputs_for, learner_for, pairs_and_jpegs, small

PLAIN = {"augment": AugmentSettings().model_dump()}


@pytest.fixture(scope="module")
def learner():
    return learner_for(small())


def test_nothing_changes_by_default(learner):
    (pairs, jpegs), preprocessor = pairs_and_jpegs(1), learner.student.spec.preprocessor
    expected = {"pixels": preprocessor.pixels(jpegs), "tokens": preprocessor.tokens(pairs["text"].to_pylist())}
    np.testing.assert_equal(inputs_for(learner, small(PLAIN)), expected)


def test_flip_mirrors_some_images_exactly(learner):
    flipped, plain = (inputs_for(learner, small(PLAIN, {"augment.flip": flip}))["pixels"] for flip in (True, False))
    pairs = zip(flipped, plain, strict=True)
    assert {((new == old).all(), (new == old[:, ::-1]).all()) for new, old in pairs} == {(True, False), (False, True)}


def test_dropped_tokens_become_padding_and_kept_patches_are_distinct(learner):
    plain = inputs_for(learner, small(PLAIN))["tokens"]
    changed = inputs_for(learner, small(augment={"drop_tokens": 0.25, "drop_patches": 0.75}))
    tokens = changed["tokens"]
    assert ((tokens == plain) | (tokens == 0)).all() and 0.15 < (tokens[plain != 0] == 0).mean() < 0.35
    assert {len(set(row)) for row in changed["kept"]} == {4}


def test_two_ranks_draw_what_one_would():
    learner = learner_for(small(NAFLEX))
    halves = [inputs_for(learner, small(DECODER, DENSE, NAFLEX, workers=2), 5, rank) for rank in range(2)]
    for name, whole in inputs_for(learner, small(DECODER, DENSE, NAFLEX), 5).items():
        np.testing.assert_array_equal(np.concatenate([half[name] for half in halves]), whole)


def test_naflex_batches_have_one_shape_for_each_length():
    learner = learner_for(small(NAFLEX))
    assert {inputs_for(learner, small(NAFLEX), step)["pixels"].shape[1] - 1 for step in range(1, 9)} == {9, 20}


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 999), st.integers(40, 120), st.integers(40, 120))
def test_boxes_follow_every_crop_flip_and_resize(step, height, width):
    picture = np.zeros((100, 160, 3), np.uint8)
    picture[30:60, 48:96] = 255
    for window in random_windows(AugmentSettings(crop=0.6, flip=True), Draws(small(), step, 0)):
        rows, columns = np.nonzero(cropped(picture, window, height, width)[..., 0] > 127)
        seen = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        expected = boxes_in_windows(np.array([0.3, 0.3, 0.6, 0.6]), window).clip(0, 1) * ([width, height] * 2)
        np.testing.assert_allclose(seen, expected, atol=1)
