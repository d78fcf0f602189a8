"""Awkward pictures through a whole job, with near duplicates and embeddings."""

import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import pairloom
from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.models.released import load_released
from pairloom.trainer.evaluation.features import embed_texts
from pairloom.trainer.loop.inputs import InputMaker
from tests.curation.sources.making import tar_of, write
from tests.drawing import encoded, picture
from tests.trainer import small
from tests.upkeep import in_this_process  # noqa: F401

FORMATS = {"1.jpeg": "JPEG", "2.JPG": "JPEG", "3.png": "PNG", "4.webp": "WEBP", "5.jpg": "PNG"}
MODES = {"rgba.png": ("RGBA", "PNG"), "grey.jpg": ("L", "JPEG"), "cmyk.jpg": ("CMYK", "JPEG")}


def logo(box, mode):
    image = Image.new("RGBA", (96, 96), (0, 0, 0, 0))
    image.paste((0, 0, 0, 255), box)
    return encoded(image.convert(mode), "PNG")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory, reference):
    upright, turned, exif = picture(20, (300, 200)), io.BytesIO(), Image.Exif()
    upright.paste("red", (220, 20, 280, 80))
    exif[274] = 6
    upright.rotate(90, expand=True).save(turned, "JPEG", exif=exif)
    members = {
        **{name: encoded(picture(seed), kind) for seed, (name, kind) in enumerate(FORMATS.items())},
        **{name: encoded(picture(10 + n).convert(mode), kind) for n, (name, (mode, kind)) in enumerate(MODES.items())},
        "tiny.png": encoded(picture(13, (3, 3)), "PNG"),
        "bar.png": logo((12, 12, 36, 84), "RGBA"),
        "dash.png": logo((12, 12, 84, 36), "P"),
        "upright.jpg": encoded(upright),
        "turned.jpg": turned.getvalue(),
        "1.txt": b"Red Bicycle",
    }
    folder = tmp_path_factory.mktemp("odd")
    source, settings = write(folder / "a.tar", tar_of(members)), {"embed.model": reference}
    return pairloom.curate(source, folder / "out", embed=True, settings=settings, workers=1)


def row_of(dataset, origin):
    return next(row for row in dataset.ledger().to_pylist() if row["origin"] == origin)


def stored_jpeg(dataset, origin):
    samples = dataset.samples()
    return dataset.jpegs(samples.slice(samples["sample"].to_pylist().index(row_of(dataset, origin)["sample"]), 1))[0]


def stored(dataset, origin):
    return np.asarray(Image.open(io.BytesIO(stored_jpeg(dataset, origin))), int)


def test_each_format_and_mode_is_stored_as_the_right_colours_and_embedded(dataset):
    expected = {name: picture(seed) for seed, name in enumerate(FORMATS)}
    expected |= {
        name: picture(10 + n).convert(mode).convert("RGB") for n, (name, (mode, _)) in enumerate(MODES.items())
    }
    for name, image in expected.items():
        assert row_of(dataset, name)["verdict"] == "kept" and np.abs(stored(dataset, name) - image).mean() < 8
    assert row_of(dataset, "tiny.png")["reason"] == "image_too_small"
    assert len(dataset.embeddings()) == len(dataset) == len(expected) + 3


def test_black_logos_are_on_white_and_stay_apart(dataset):
    for name in ("bar.png", "dash.png"):
        assert row_of(dataset, name)["verdict"] == "kept"
        assert stored(dataset, name)[20, 20].max() < 5 and stored(dataset, name)[90, 90].min() > 250


def test_a_turned_copy_merges_with_the_upright_one(dataset):
    upright, turned = (row_of(dataset, name) for name in ("upright.jpg", "turned.jpg"))
    assert upright["sample"] == turned["sample"] and (turned["width"], turned["height"]) == (300, 200)
    assert np.abs(stored(dataset, "turned.jpg")[25:75, 225:275] - [255, 0, 0]).mean() < 4


def test_a_caption_keeps_its_case_and_no_model_sees_it(dataset, reference):
    encoder, row = Encoder(load_released(Path(reference)), Device("cpu"), "float32"), row_of(dataset, "1.jpeg")
    spellings = ["Red Bicycle", "red bicycle"]
    assert row["text"] == spellings[0]
    for upper, lower in (encoder.texts(spellings), embed_texts(encoder, spellings)):
        np.testing.assert_allclose(upper, lower, atol=1e-6)
    assert row["score"] == pytest.approx(encoder.jpegs([stored_jpeg(dataset, "1.jpeg")])[0] @ lower, abs=0.01)

    settings, (pairs, jpegs) = small.small(), small.pairs_and_jpegs(1)
    make = InputMaker(settings, small.learner_for(settings).student.spec, 0)
    shouted = pairs.set_column(1, "text", pa.array(map(str.upper, pairs["text"].to_pylist())))
    np.testing.assert_equal(make(1, shouted, jpegs), make(1, pairs, jpegs))
