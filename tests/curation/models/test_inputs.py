import io

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import SiglipImageProcessor, SiglipModel

from pairloom.curation.models.inputs import resized, resized_without_torch
from pairloom.curation.models.reference import pin_reference
from pairloom.trainer.evaluation.features import embed_images, load_encoder

# Smaller than the model's 32 px, and up to where a JPEG decoder could shrink by eight.
SIZES = [(9, 13), (32, 32), (33, 37), (64, 48), (100, 75), (256, 341), (500, 40), (37, 900), (1024, 768)]


def picture(width, height):
    """With detail at every scale, which is where ways of shrinking differ."""
    rng = np.random.default_rng([width, height])
    layers = (Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)) for side in (4, 24, 150))
    return np.mean([layer.resize((width, height), 0) for layer in layers], 0).astype(np.uint8)


def jpeg(size):
    Image.fromarray(picture(*size)).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def test_photos_of_every_size_are_seen_as_transformers_sees_them(reference):
    jpegs, encoder = [jpeg(size) for size in SIZES], load_encoder(reference, "cpu", "float32")
    images = [Image.open(io.BytesIO(each)) for each in jpegs]
    inputs = SiglipImageProcessor.from_pretrained(reference)(images, return_tensors="pt")
    levels = (inputs["pixel_values"].permute(0, 2, 3, 1).numpy() + 1) * 127.5
    assert np.abs(encoder.preprocessor.pixels(jpegs) - levels).max() < 1.01
    with torch.no_grad():
        theirs = torch.nn.functional.normalize(
            SiglipModel.from_pretrained(reference).get_image_features(**inputs).pooler_output
        )
    for ours in (encoder.jpegs(jpegs), embed_images(encoder, jpegs, len(jpegs))[0]):
        assert (ours * theirs.numpy()).sum(1).min() > 0.9999


@pytest.mark.parametrize("resample", Image.Resampling)
def test_resizing_is_pillows_whatever_the_arrays_layout(resample):
    for size in SIZES[:-1]:
        (rgb := picture(*size)[::-1]).flags.writeable = False
        expected = np.array(Image.fromarray(rgb).resize((48, len(rgb)), resample).resize((48, 32), resample), int)
        assert np.abs(resized(rgb, 32, 48, resample) - expected).max() <= (2 if resample == Image.BICUBIC else 1)


@pytest.mark.parametrize("resample", [Image.Resampling.BILINEAR, Image.Resampling.BICUBIC])
def test_resizing_gives_the_same_bytes_without_torch(resample):
    for size in SIZES:
        for shape in ((32, 48), (224, 224)):
            arguments = picture(*size), *shape, resample
            np.testing.assert_array_equal(resized_without_torch(*arguments), resized(*arguments))


def test_vectors_made_from_a_reduced_decode_are_not_taken_for_todays(reference):
    earlier = "stored JPEG, bilinear to 32x32; text in lower case, padded to the trained length"
    assert pin_reference(reference, "auto", None).preprocessing != earlier
