import random

import pyarrow.parquet as pq
import pytest

from pairloom.curation.dedup.placeholders import is_placeholder
from pairloom.demo.scenes import LANGUAGES, Scene


def judged(texts, langs):
    return is_placeholder([f"origin-{n}" for n in range(len(texts))], texts, langs)


def test_translations_and_missing_texts_are_not_disagreement():
    scene = Scene.random(random.Random(0))
    assert not judged([scene.caption(lang) for lang in LANGUAGES] * 12, LANGUAGES * 12)
    assert not judged([None] * 50, ["und"] * 50)


@pytest.mark.parametrize("lang", ["en", "de", "zh"])
def test_real_captions_of_one_photo_agree_and_those_of_fifty_do_not(real_data, lang):
    photos = pq.read_table(real_data / "flickr8k/val.parquet", columns=["captions"])["captions"].to_pylist()
    photos = [texts for photo in photos if (texts := [caption["text"] for caption in photo if caption["lang"] == lang])]
    assert sum(judged(texts * 4, [lang] * 20) for texts in photos) == 0
    assert all(judged([texts[0] for texts in photos[at : at + 50]], [lang] * 50) for at in range(0, 800, 50))
