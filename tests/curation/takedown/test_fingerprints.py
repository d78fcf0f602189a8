from random import Random

import pytest

from benchmarks.drawn_photos import drawn_photo
from benchmarks.image_edits import EDITS
from benchmarks.look_alikes import LOOK_ALIKES
from pairloom.curation.takedown.fingerprints import Fingerprint
from tests.curation.dedup.stored import picture


def kept_out(known, image):
    later = picture(image)
    return known.distance(later, Fingerprint.of(later)) is not None


@pytest.mark.parametrize("kind", ["receipt", "screenshot"])
@pytest.mark.parametrize("seed", range(2))
def test_a_graphics_copies_are_kept_out_and_one_with_other_words_is_not(kind, seed):
    removed, other_words = LOOK_ALIKES[kind](Random(seed), drawn_photo(0))
    known = Fingerprint.of(picture(removed))
    edits = ["recompress", "resize", "change_aspect", "blur"]
    # A receipt of a few lines counts as a sketch, which is not looked for in other orientations.
    edits += ["mirror", "quarter_turn"] if known.content else []
    assert [edit for edit in edits if not kept_out(known, EDITS[edit](removed, Random(seed)))] == []
    assert not kept_out(known, other_words)
    # An order that holds no blocks still does its work.
    assert kept_out(Fingerprint(**known.model_dump(exclude={"blocks"})), EDITS["resize"](removed, Random(seed)))


def test_views_of_a_photograph_know_its_halves_and_no_other_photograph():
    photo = drawn_photo(0)
    plain, known = (Fingerprint.of(picture(photo), with_views=with_views) for with_views in (False, True))
    halves = [EDITS["crop_to_half"](photo, Random(seed)) for seed in range(5)]
    assert all(kept_out(known, half) for half in halves) and not all(kept_out(plain, half) for half in halves)
    assert not any(kept_out(known, drawn_photo(seed)) for seed in range(1, 6))
