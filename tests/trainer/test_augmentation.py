import numpy as np

from pairloom.trainer.augmentation import Inputs, augmented
from pairloom.trainer.settings import TrainSettings
from tests.trainer.small import small

RNG = np.random.default_rng(0)
INPUTS = Inputs(RNG.integers(0, 256, (16, 32, 32, 3), np.uint8), RNG.integers(2, 99, (16, 12)))


def changed(step=1, **augment):
    return augmented(INPUTS, 16, 0, TrainSettings(batch_size=16, augment=augment), step, rank=0)


def test_nothing_changes_by_default():
    pixels, tokens, patches = changed()
    assert pixels is INPUTS.pixels and tokens is INPUTS.tokens and patches is None


def test_flip_mirrors_some_images_exactly():
    pairs = zip(changed(flip=True).pixels, INPUTS.pixels, strict=True)
    assert {((new == old).all(), (new == old[:, ::-1]).all()) for new, old in pairs} == {(True, False), (False, True)}


def test_dropped_tokens_become_padding_and_kept_patches_are_distinct():
    _, tokens, patches = changed(drop_tokens=0.25, drop_patches=0.75)
    assert ((tokens == INPUTS.tokens) | (tokens == 0)).all() and 0.15 < (tokens == 0).mean() < 0.35
    assert {len(set(row)) for row in patches} == {4}
    assert (changed(2, drop_tokens=0.25).tokens != tokens).any()


def test_two_ranks_draw_what_one_would():
    halves = [augmented(INPUTS.rows(8 * rank, 8 * rank + 8), 16, 0, small(workers=2), 5, rank) for rank in range(2)]
    for whole, *parts in zip(augmented(INPUTS, 16, 0, small(), 5, 0), *halves, strict=True):
        np.testing.assert_array_equal(np.concatenate(parts), whole)
