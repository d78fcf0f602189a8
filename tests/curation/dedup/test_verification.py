from itertools import combinations
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from benchmarks.drawn_photos import drawn_photo
from benchmarks.image_edits import EDITS, recompress
from benchmarks.look_alikes import LOOK_ALIKES, Shape, draw_scene
from pairloom.curation.dedup.settings import DedupSettings
from pairloom.curation.dedup.verification import compare
from tests.curation.dedup.stored import picture

DATA = Path(__file__).parents[4] / "shared" / "data"


def compared(first, second, short_side=256):
    return compare(picture(first, short_side), picture(second, short_side))


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_photo_is_the_same(edit):
    for seed in range(4):
        photo = drawn_photo(seed, 400, 300)
        assert compared(EDITS[edit](photo, Random(seed)), photo).verdict == "same", seed


@pytest.mark.parametrize("kind", LOOK_ALIKES)
@pytest.mark.parametrize("short_side", [256, 0])
def test_look_alikes_stay_apart(kind, short_side):
    for seed in range(8):
        assert compared(*LOOK_ALIKES[kind](Random(seed), drawn_photo(seed)), short_side).verdict != "same", seed


@pytest.mark.parametrize("kind", ["shape_form", "text_page", "receipt", "screenshot", "product_label"])
def test_a_rescaled_graphic_is_the_same(kind):
    for seed in range(4):
        graphic, _ = LOOK_ALIKES[kind](Random(seed), drawn_photo(seed))
        assert compared(graphic, ImageOps.scale(graphic, 0.7)).verdict == "same", seed


def test_a_mirrored_or_grey_sketch_is_another_drawing():
    scene = draw_scene(
        [Shape("circle", "red", 0.25, 0.5, 0.15), Shape("square", "blue", 0.75, 0.5, 0.15)], 200, "white"
    )
    assert compared(scene, ImageOps.mirror(scene)).verdict == "different"
    assert compared(scene, scene.convert("L")).verdict == "different"
    assert compared(scene, recompress(scene, Random(0))).verdict == "same"


def test_one_rewritten_number_is_doubtful():
    comparison = compared(*LOOK_ALIKES["product_label"](Random(0), drawn_photo(0)))
    assert (comparison.verdict, comparison.reason) == ("doubtful", "content_replaced")


def test_the_evidence_names_the_edits_on_either_side():
    photo = drawn_photo(0, 400, 300)
    copy = ImageOps.mirror(photo.crop((0, 0, 300, 240))).convert("L")
    comparison = compared(copy, photo)
    assert comparison.geometry == ("mirrored",)
    assert comparison.edits == (("cropped", "grey"), ())
    assert comparison.shares == pytest.approx((1, 0.6), abs=0.02)
    assert comparison.frames == pytest.approx(0.6, abs=0.02)
    assert compared(photo, copy).edits == comparison.swapped().edits
    assert compare(picture(copy), picture(photo), DedupSettings(min_overlap=0.9)).reason == "little_overlap"


SIDES = st.sampled_from([1, 2, 7, 16, 33, 100, 1500])


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    st.tuples(SIDES, SIDES), st.tuples(SIDES, SIDES), st.sampled_from(["photo", "sketch", "blank"]), st.integers(0, 30)
)
@pytest.mark.filterwarnings("error")
def test_any_two_shapes_get_a_verdict_with_finite_evidence(first_size, second_size, kind, border):
    image = {
        "photo": drawn_photo(0, 80, 60),
        "sketch": draw_scene([Shape("triangle", "red", 0.4, 0.5, 0.3)], 80, "white"),
        "blank": Image.new("RGB", (8, 8), "grey"),
    }[kind]
    comparison = compared(image.resize(first_size), ImageOps.expand(image.resize(second_size), border))
    assert -1 <= comparison.agreement <= 1.001 and 0 <= comparison.changed <= 1 and 0 < comparison.frames < float("inf")


@pytest.mark.skipif(not DATA.exists(), reason="needs real product shots and receipts")
def test_no_two_real_products_or_receipts_are_the_same():
    files = [*DATA.glob("products/s*/*"), *DATA.glob("receipts/*.jpg")]
    pictures = {file.name: picture(Image.open(file).convert("RGB")) for file in files}
    assert len(pictures) > 100
    assert [pair for pair in combinations(pictures, 2) if compare(*map(pictures.get, pair)).verdict == "same"] == []
