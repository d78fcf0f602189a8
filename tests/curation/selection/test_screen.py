import numpy as np
import pytest

from pairloom.curation.selection.screen import Screen
from tests.curation.selection.vectors import embedded


def pairs(seed, wrong_share, agreement=0.4):
    is_wrong = np.random.default_rng([seed, 1]).random(2000) < wrong_share
    return embedded(seed, 2000, agreement=np.where(is_wrong, 0, agreement), scale=30, width=32), is_wrong


@pytest.mark.parametrize("wrong_share", [0, 0.1, 0.5, 0.75])
def test_the_cut_finds_the_wrong_pairs_of_new_data_and_spares_the_right(wrong_share):
    screen = Screen.calibrated(pairs(0, wrong_share)[0])
    new, is_wrong = pairs(1, wrong_share)
    assert screen.wrong_share == pytest.approx(wrong_share, abs=0.08)
    assert np.mean((screen.fits(new) < screen.cut) == is_wrong) > 0.99


def test_a_reference_that_cannot_read_the_data_rules_out_nothing():
    assert Screen.calibrated(pairs(0, 0, agreement=0)[0]) is None


def test_fit_is_the_log_odds_against_the_foils():
    sample, _ = pairs(0, 0.3)
    screen = Screen.calibrated(sample)
    odds = [
        np.exp(30 * float(image @ text)) / np.mean([np.exp(30 * float(foil @ text)) for foil in screen.foil_FD])
        for image, text in zip(sample.image_BD[-20:], sample.text_BD[-20:], strict=True)
    ]
    np.testing.assert_allclose(screen.fits(sample)[-20:], np.log(odds), atol=1e-3)
