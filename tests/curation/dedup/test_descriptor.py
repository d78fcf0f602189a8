from random import Random

import numpy as np
import pytest
from PIL import Image, ImageOps

from benchmarks.drawn_photos import drawn_photo
from benchmarks.image_edits import EDITS
from benchmarks.look_alikes import Shape, draw_scene
from pairloom.curation.dedup.descriptor import CODE_BYTES, describe
from pairloom.curation.dedup.index import RADIUS
from pairloom.curation.dedup.pixels import smoothed
from pairloom.curation.dedup.windows import ORIENTATIONS, WindowGrid, hermite_functions
from tests.curation.dedup.stored import picture


def code(image, short_side=256):
    return describe(picture(image, short_side))[0]


def distance(first, second):
    return (int.from_bytes(first) ^ int.from_bytes(second)).bit_count()


@pytest.fixture(scope="module")
def strangers():
    return [code(drawn_photo(seed)) for seed in range(100, 140)]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_is_nearer_than_any_other_photo(edit, strangers):
    for seed in range(3):
        photo = drawn_photo(seed)
        copy = code(EDITS[edit](photo, Random(seed)))
        assert distance(copy, code(photo)) < min(RADIUS, *(distance(copy, other) for other in strangers))


def test_the_stored_size_hardly_matters():
    photo = drawn_photo(0, 1200, 900)
    assert max(distance(code(photo), code(photo, side)) for side in (0, 96, 512)) < 200


def test_borders_are_not_content():
    box = picture(ImageOps.expand(drawn_photo(0, 200, 160), (24, 40), "white")).content
    assert (box.left, box.top, box.width, box.height) == (24, 40, 200, 160)


def test_a_drawing_is_nearer_to_its_copy_than_to_its_variants():
    def scene(colour, x):
        return draw_scene([Shape("circle", colour, x, 0.5, 0.15)], 200, "white")

    original = code(scene("red", 0.4))
    variants = scene("blue", 0.4), scene("orange", 0.4), scene("red", 0.45)
    assert distance(original, code(scene("red", 0.4).resize((120, 120)))) < min(
        distance(original, code(v)) for v in variants
    )


@pytest.mark.parametrize("size", [(1, 1), (3, 3), (2, 900), (4000, 33)])
def test_any_shape_has_a_code(size):
    assert len(code(Image.new("RGB", size, "red"))) == len(code(drawn_photo(0).resize(size))) == CODE_BYTES


def test_coefficients_equal_those_computed_window_by_window():
    grid = WindowGrid(2, smallest=0.1, sizes=3, stretch=1, spacing=1, order=3)
    thumbnail = picture(drawn_photo(1)).thumbnail
    detail = thumbnail - smoothed(thumbnail, 2)
    for window, column in enumerate(grid.coefficients(thumbnail).T):
        across, down = hermite_functions(grid.centres[window], grid.sigmas[window], 3).transpose(1, 0, 2)
        np.testing.assert_allclose(column, [down[y] @ detail @ across[x] for y, x in grid.orders], atol=1e-2)


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_reorienting_coefficients_equals_reorienting_the_image(orientation):
    grid = WindowGrid(smallest=0.3, sizes=1, stretch=0, spacing=1, order=4)
    thumbnail = picture(drawn_photo(2)).thumbnail
    expected = grid.coefficients(np.ascontiguousarray(orientation.apply(thumbnail)))
    np.testing.assert_allclose(grid.reorientation(orientation) @ grid.coefficients(thumbnail), expected, atol=1e-2)
