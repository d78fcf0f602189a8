"""What is only guessed is held out for review, and a person can decide either way."""

import json

import pytest

import pairloom
from pairloom.cli.main import main
from tests.drawing import write_table
from tests.held import HEADLINES, carton, headlines
from tests.traces import others, readable
from tests.upkeep import files_of, in_this_process  # noqa: F401


@pytest.fixture
def add(tmp_path):
    def curate(rows=(), **settings):
        sources = [write_table(tmp_path / f"{len(list(tmp_path.iterdir()))}.parquet", rows)] if rows else []
        return pairloom.curate(sources, tmp_path / "dataset", settings=settings, workers=1)

    return curate


def by_id(dataset):
    return {row["id"]: row for row in dataset.ledger().to_pylist()}


def texts_of(dataset, key):
    return [text["text"] for row in dataset.samples().to_pylist() if row["sample"] == key for text in row["texts"]]


def test_another_product_is_held_and_restored_while_a_copy_stays_out(add, capsys):
    out = add([carton("Lemon 250 ml"), carton("Orange 1 l"), carton("Melon 100 ml"), *others([1])]).url
    done = pairloom.takedown(out, "Lemon 250 ml 400")
    (removed,) = done["samples"]
    assert len(done["similar"]) == 2

    later = add([carton("Lemon 300 ml"), carton("Lemon 250 ml", 300), carton("Lemon 250 ml") | {"id": "again"}])
    rows = by_id(later)
    assert [row["reason"] for row in rows.values()] == ["takedown", *[None] * 3, *["takedown_suspect"] * 2, "takedown"]
    held = rows["Lemon 300 ml 400"]
    assert (held["verdict"], held["text"], held["extra"]) == ("dropped", None, None)
    assert json.loads(held["detail"])["removed"] == removed and add().version == later.version
    published = {name: readable(at, name) for name, at in files_of(out).items() if not name.startswith("staging")}
    assert not [name for name, content in published.items() if b"carton of Lemon 300" in content]
    examples = later.store.read(later.manifest.report_page.path).partition(b'<h3 id="takedown_suspect"')[2]
    assert examples and b"<img" not in examples

    # Another takedown finds that the held images are not copies of its own, which must not set them free.
    pairloom.takedown(out, "Melon 100 ml 400")
    assert add().report()["reasons"]["takedown_suspect"] == 2
    assert main(["review", out]) == 0 and f"{held['key']} {removed}" in capsys.readouterr().out
    for mistake in (["keep"], ["other-1", "different"]):
        assert main(["review", out, held["key"], *mistake]) == 1 and removed in capsys.readouterr().err
    assert main(["review", out, "Orange 1 l 400", removed, "same"]) == 1

    assert main(["review", out, held["key"], removed, "different"]) == 0
    restored = add()
    rows = by_id(restored)
    assert texts_of(restored, held["key"]) == ["A carton of Lemon 300 ml"] and "drinks" in rows[held["id"]]["extra"]
    assert rows["Lemon 250 ml 300"]["reason"] == "takedown_suspect" and add().version == restored.version

    assert main(["review", out, "Lemon 250 ml 300", removed, "same"]) == 0
    assert "Removed only unpublished rows" in capsys.readouterr().out
    rows = by_id(add(others([2])))
    assert (rows["Lemon 250 ml 300"]["reason"], rows[held["id"]]["verdict"]) == ("takedown", "kept")
    assert not [name for name, at in files_of(out).items() if b"carton of Lemon 250" in readable(at, name)]


def test_a_published_photo_outlasts_a_tenth_headline_until_a_person_decides(add, capsys):
    first = add([*headlines(range(9)), *others([1])])
    out, key = first.url, by_id(first)["story-7-0"]["key"]
    late = add(headlines([9, 10]))
    assert texts_of(late, key) == HEADLINES[:9] and late.shards == first.shards and add().version == late.version
    held = [row["text"] for row in by_id(late).values() if row["reason"] == "placeholder_suspect"]
    assert held == HEADLINES[9:11]
    assert [(one["key"], one["pairs"]) for one in pairloom.doubtful_pairs(out)] == [(key, 2)]
    assert main(["review", out]) == 0 and "2 late pairs held out" in capsys.readouterr().out

    assert main(["review", out, "story-7-10", "keep"]) == 0 and pairloom.doubtful_pairs(out) == []
    assert texts_of(add(headlines([11])), key) == HEADLINES
    assert main(["review", out, key, "drop", "--by", "night-shift"]) == 0
    dropped = add()
    assert dropped.report()["reasons"] == {"placeholder": 12} and add().version == dropped.version
    assert main(["explain", out, key]) == 0 and f"night-shift found {key} a placeholder" in capsys.readouterr().out


def test_turning_the_filter_on_judges_published_samples_and_keep_restores_them(add):
    assert len(add([*headlines(range(10)), *others([1])], **{"filter.placeholders": False})) == 2
    dropped = add(**{"filter.placeholders": True})
    assert dropped.report()["reasons"] == {"placeholder": 10}
    key = pairloom.review(dropped, "story-7-3", keep=True)["key"]
    assert texts_of(add(), key) == HEADLINES[:10]


def test_held_images_stay_held_without_staging_and_can_still_be_restored(add):
    out = add([carton("Lemon 250 ml"), *headlines(range(9))]).url
    (removed,) = pairloom.takedown(out, "Lemon 250 ml 400")["samples"]
    before = add([carton("Lemon 300 ml"), *headlines([9])], **{"filter.require_text": True})
    pairloom.gc(out, staging=True)
    assert add().version == before.version and len(pairloom.doubtful_pairs(out)) == 2
    held = pairloom.review(out, "Lemon 300 ml 400", removed, same=False)["first"]
    photo = pairloom.review(out, "story-7-9", keep=True)["key"]
    restored = add()
    assert (texts_of(restored, held), texts_of(restored, photo)) == (["A carton of Lemon 300 ml"], HEADLINES[:10])


def test_a_placeholder_stays_one_when_it_comes_again_after_staging_is_gone(add):
    out = add([*headlines(range(10)), *others([1])]).url
    pairloom.gc(out, staging=True)
    again = add(headlines([10]))
    assert len(again) == 1 and again.report()["reasons"] == {"placeholder": 11}
