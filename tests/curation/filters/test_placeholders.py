import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pairloom.curation.dataset.schemas import PAIRS
from pairloom.curation.dedup.placeholders import PlaceholderRule, is_placeholder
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


@pytest.mark.parametrize("seed", range(40))
def test_a_published_sample_stays_and_a_second_run_holds_the_same_pairs(seed):
    draw = random.Random(seed)

    def pairs(count):
        words = ["".join(draw.choices("abcdefg", k=2)) + "x" for _ in range(count)]
        named = ({"origin": f"page-{draw.randrange(60)}", "text": draw.choice([word] * 9 + [None])} for word in words)
        return [row | {"sample": "s", "key": "s", "lang": "en"} for row in named]

    def staying(published):
        judged = PlaceholderRule(True, {}, lambda _: published).apply(pa.Table.from_pylist(now, PAIRS)).to_pylist()
        assert {row["reason"] for row in judged} == {None, "placeholder_suspect"}
        return [row for row in judged if not row["verdict"]]

    before = pairs(draw.randint(1, 9))
    now = (unchanged := before[: draw.randint(0, 9)]) + pairs(30)
    first = staying(before)
    assert [row["text"] for row in first[: len(unchanged)]] == [row["text"] for row in unchanged]
    assert staying(first) == first
