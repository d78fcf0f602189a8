import json
import random

import numpy as np
import pytest

import pairloom
from pairloom.cli.main import main
from pairloom.curation.models.locating import DEFAULT_REFERENCE
from pairloom.demo.scenes import Scene, Shape
from pairloom.trainer.evaluation import recall as recall_module
from pairloom.trainer.evaluation.recall import ranking
from pairloom.trainer.evaluation.retrieval import retrieval_scores
from tests.drawing import rows, write_table


@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_counting_by_hand(seed, monkeypatch):
    monkeypatch.setattr(recall_module, "_BLOCK_SCORES", 4 * 30)
    rng = np.random.default_rng(seed)
    queries, gallery, right = rng.normal(size=(15, 4)), rng.normal(size=(30, 4)), rng.random((15, 30)) < 0.1
    right[np.arange(15), rng.integers(0, 30, 15)] = True
    hits = np.take_along_axis(right, np.argsort(-queries @ gallery.T), 1)
    precisions = [np.mean([row[: at + 1].mean() for at in np.flatnonzero(row)]) for row in hits]
    ranked = ranking(queries, gallery, *rng.permutation(np.argwhere(right)).T)
    assert ranked.recalls((1, 5, 50)) == pytest.approx([hits[:, :k].any(1).mean() for k in (1, 5, 50)])
    assert ranked.mean_average_precision() == pytest.approx(np.mean(precisions))


@pytest.mark.parametrize("value", [1, np.nan])
def test_a_model_that_sees_everything_alike_scores_chance(value):
    alike, owners = np.full((100, 4), value, np.float32), np.arange(100)
    assert ranking(alike, alike, owners, owners).recalls((10,)) == [pytest.approx(0.1)]


def test_photos_with_one_title_are_all_right_answers():
    products, titles = np.eye(3)[[0, 0, 1, 1, 2]], ["Oat milk", "oat  milk", "Pear", "Pear", "Leek"]
    photos = products + np.random.default_rng(0).normal(0, 0.05, products.shape)
    scores = retrieval_scores(photos, products, titles, np.arange(5))
    assert [scores[name] for name in ("image_to_text_r1", "text_to_image_r1", "image_map", "text_map")] == [1] * 4
    assert (scores["texts"], scores["chance_image_at_1"]) == (3, pytest.approx(1 / 3))


def test_retrieval_is_the_same_with_a_row_for_each_caption(tmp_path, reference, capsys):
    nested = rows(range(30))
    for row in nested[20:]:
        del row["captions"][1]
    flat = [{"image": row["image"], **caption} for row in nested for caption in row["captions"]]
    flat.append({"image": b"broken", "text": "never scored", "lang": "en"})
    assert main(["eval", "retrieval", reference, str(write_table(tmp_path / "nested.parquet", nested)), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores == pairloom.evaluate_retrieval(reference, write_table(tmp_path / "flat.parquet", flat))
    assert {lang: score["images"] for lang, score in scores.items()} == {"de": 20, "en": 30}
    assert {f"{way}_r{k}" for way in ("image_to_text", "text_to_image") for k in (1, 5, 10)} == {
        name for name in scores["en"] if "_to_" in name
    }
    assert main(["eval", "retrieval", reference, str(tmp_path / "flat.parquet")]) == 0
    assert ["chance", "in", "de", *["0.050", "0.250", "0.500", "0.180"] * 2] in map(
        str.split, capsys.readouterr().out.splitlines()
    )


def test_the_released_model_names_drawn_shapes(tmp_path):
    rng = random.Random(0)
    for name, corners, colour in (("red_circle", 60, (220, 0, 0)), ("blue_triangle", 3, (0, 0, 220))):
        (tmp_path / name).mkdir()
        for number in range(3):
            shape = Shape(corners, colour, 0.5, 0.5, rng.uniform(0.2, 0.4), 0)
            Scene((shape, shape), (255, 255, 255)).draw().save(tmp_path / name / f"{number}.PNG")
        (tmp_path / name / "._0.PNG").write_bytes(b"left by macOS")
    scores = pairloom.evaluate_zeroshot(DEFAULT_REFERENCE, tmp_path)
    assert scores == {"top1": 1, "top5": 1, "images": 6, "classes": 2, "chance_top1": 0.5, "chance_top5": 1}
    ranked = pairloom.classify(DEFAULT_REFERENCE, tmp_path / "red_circle/0.PNG", ["a cat", "A Red Circle", "{a} dog"])
    assert next(iter(ranked)) == "A Red Circle" and list(ranked.values()) == sorted(ranked.values(), reverse=True)
