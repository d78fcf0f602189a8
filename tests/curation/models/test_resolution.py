from pathlib import Path

import numpy as np
import pytest
import simplejpeg
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import interpolate
from transformers.models.siglip2.image_processing_siglip2 import get_image_size_for_max_num_patches

from pairloom.curation.core.errors import UsageError
from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.models.naflex import NaFlex
from pairloom.curation.models.released import load_released
from pairloom.curation.models.vision import grids, square_positions
from pairloom.curation.selection.decoders import Decoders
from tests import drawing
from tests.curation.models.peers import as_naflex, at_resolution, in_open_clip, scaled_images


@pytest.fixture
def model(reference):
    return load_released(Path(reference))


def noise(height, width):
    return np.random.default_rng([height, width]).integers(0, 256, (height, width, 3), np.uint8)


def encoder(model, precision="float32", **options):
    return Encoder(model, Device("cpu"), precision, **options)


@pytest.mark.parametrize("shape", [(4, 4), (7, 7), (2, 2), (1, 9), (3, 6), (40, 2)])
def test_positions_are_resized_bilinearly_with_antialiasing(shape):
    table = torch.randn(1, 16, 5, generator=torch.Generator().manual_seed(0))
    plain = interpolate(table.unflatten(1, (4, 4)).permute(0, 3, 1, 2), shape, mode="bilinear", antialias=True)
    torch.testing.assert_close(square_positions(table, *shape), plain.flatten(2).transpose(1, 2))


def test_enlarged_patches_give_the_responses_of_the_original_ones(model):
    images = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    larger = at_resolution(model, 48, 12)
    torch.testing.assert_close(
        larger.towers().visual.trunk.patch_embed.proj(interpolate(images, 12, mode="bilinear")),
        model.towers().visual.trunk.patch_embed.proj(images),
        atol=1e-4,
        rtol=1e-4,
    )


@pytest.mark.parametrize("side", [16, 32, 56])
def test_encoder_at_another_size_equals_the_resized_model_in_open_clip(model, side):
    resized, jpegs = at_resolution(model, side), [drawing.jpeg(seed) for seed in range(3)]
    with torch.no_grad():
        plain = in_open_clip(resized).encode_image(
            scaled_images(torch.from_numpy(resized.preprocessor.pixels(jpegs))), True
        )
    np.testing.assert_allclose(encoder(model, image_size=side).jpegs(jpegs), plain, atol=1e-5)


def test_side_must_be_whole_patches(model):
    with pytest.raises(UsageError, match="20 is not a multiple of the patch size, 8"):
        encoder(model, image_size=20)


def test_naflex_on_a_square_is_the_fixed_model(model):
    fixed, flexible = encoder(model), encoder(as_naflex(model, 20))
    embeddings = [each.images(each.preprocessor.prepared(noise(50, 50))[None]) for each in (fixed, flexible)]
    np.testing.assert_allclose(*embeddings, atol=1e-5)


@pytest.mark.parametrize("length", [16, 300])
def test_extreme_shapes_fit_the_budget_and_padding_changes_nothing(model, length):
    ours = encoder(as_naflex(model, length))
    jpegs = [simplejpeg.encode_jpeg(noise(*shape)) for shape in ((64, 2000), (2000, 64), (16, 16), (2, 2000))]
    pixels = ours.preprocessor.pixels(jpegs)
    pictures, shapes = ours.preprocessor.pictures(pixels), grids(torch.from_numpy(pixels))
    assert (shapes.prod(1) <= length).all()
    assert (shapes * 8).tolist() == [list(picture.shape[:2]) for picture in pictures]
    padded = ours.preprocessor.with_length(length + 41).stacked(pictures)
    padded[:, length:-1] = 255
    np.testing.assert_allclose(ours.images(padded), ours.images(pixels), atol=1e-5)
    np.testing.assert_allclose(ours.jpegs(jpegs[:1]), ours.images(pixels)[:1], atol=1e-5)


@pytest.mark.parametrize("precision", ["bfloat16", *["int8"] * Device("cpu").has_avx2])
def test_naflex_in_low_precision_stays_close(reference, precision):
    jpegs = [simplejpeg.encode_jpeg(noise(30, 90))]
    exact, fast = (encoder(as_naflex(load_released(Path(reference))), kind) for kind in ("float32", precision))
    assert (exact.jpegs(jpegs) * fast.jpegs(jpegs)).sum() > 0.999


@settings(deadline=None, derandomize=True)
@given(st.integers(1, 5000), st.integers(1, 5000), st.sampled_from([2, 14, 16]), st.integers(1, 1024))
def test_grid_is_that_of_transformers_and_packing_loses_nothing(height, width, patch, length):
    naflex = NaFlex(patch_size=patch, length=length)
    shape = naflex.shape_for(height, width)
    assert shape == get_image_size_for_max_num_patches(height, width, patch, length)
    np.testing.assert_array_equal(naflex.unpacked(naflex.packed(noise(*shape))), noise(*shape))


def test_cache_keeps_lengths_apart(model):
    cache, jpegs, preprocessor = Decoders(samples=1), [drawing.jpeg(0)], as_naflex(model).preprocessor
    for each in (preprocessor, preprocessor.with_length(9), model.preprocessor, model.preprocessor.at_size(16)) * 2:
        np.testing.assert_array_equal(cache.pixels(each, ["a"], jpegs), each.pixels(jpegs))


def test_hidden_patches_do_not_reach_the_output(model):
    visual, pixels = model.towers().visual, torch.from_numpy(noise(32, 32)[None])
    changed, kept, masked = pixels.clone(), torch.arange(1, 16)[None], torch.arange(16)[None] == 0
    changed[:, :8, :8] = 0
    assert not torch.allclose(visual(changed), visual(pixels))
    torch.testing.assert_close(visual(changed, kept), visual(pixels, kept))
    torch.testing.assert_close(
        *(visual.patches(each, masked=masked, mask_token=torch.ones(32)).tokens for each in (changed, pixels))
    )


@pytest.mark.parametrize("flexible", [False, True])
def test_keeping_every_patch_in_any_order_changes_nothing(model, flexible):
    preprocessor, visual = (as_naflex(model) if flexible else model).preprocessor, model.towers().visual
    pixels = torch.from_numpy(np.stack([preprocessor.prepared(noise(30, width)) for width in (20, 50, 90)]))
    kept = torch.rand(3, 16, generator=torch.Generator().manual_seed(0)).argsort(1)
    torch.testing.assert_close(visual(pixels, kept), visual(pixels))


def test_patch_features_are_timms(model):
    pixels = noise(32, 32)[None]
    with torch.no_grad():
        plain = in_open_clip(model).visual.trunk.forward_features(scaled_images(torch.from_numpy(pixels)))
        plain_pooled = in_open_clip(model).visual.trunk.forward_head(plain)
    tokens, pooled = encoder(model).patches(pixels)
    np.testing.assert_allclose(tokens, plain, atol=1e-5)
    np.testing.assert_allclose(pooled, plain_pooled, atol=1e-5)
