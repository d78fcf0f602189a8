import json
from collections import Counter
from pathlib import Path
from random import Random

import pytest
from PIL import ImageOps

import pairloom
from benchmarks.drawn_photos import drawn_photo
from benchmarks.image_edits import EDITS, crop, watermark
from benchmarks.look_alikes import LOOK_ALIKES, draw_page, sentence
from pairloom.curation.core.store import Store
from pairloom.curation.dedup.reviews import record_review
from pairloom.pipelines.stages.near_duplicates import resolve
from tests.upkeep import in_this_process  # noqa: F401


def source(folder, images):
    """A table of the images, each with its name as id and caption."""
    folder.mkdir(exist_ok=True)
    for name, image in images.items():
        image.save(folder / f"{name}.bmp")
    rows = [{"id": name, "image": f"{name}.bmp", "text": f"a view of the harbour, {name}"} for name in images]
    (folder / "list.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "list.jsonl"


def curate(sources, out, workers=1, **options):
    return pairloom.curate(sources, out, workers=workers, **options)


def rows(dataset):
    return {row["id"]: row for row in dataset.ledger().to_pylist()}


def merges(dataset):
    ledger = rows(dataset)
    survivors = {row["sample"]: name for name, row in ledger.items() if row["verdict"] == "kept"}
    return {name: survivors[row["sample"]] for name, row in ledger.items() if row["verdict"] == "merged"}


def doubts(dataset, out):
    matches = [match for path in dataset.manifest.matches for match in Store(out).read_table(path).to_pylist()]
    names = {row["key"]: name for name, row in rows(dataset).items()}
    return {
        frozenset((names[match["key"]], names[match["other"]])) for match in matches if match["verdict"] == "doubtful"
    }


def photos(count):
    return {f"photo{seed}": drawn_photo(seed) for seed in range(count)}


def test_copies_in_eight_files_have_one_survivor_with_any_workers_and_index_layout(tmp_path, monkeypatch):
    photo, names = (
        drawn_photo(99, 400, 300),
        [name for name in EDITS if name not in ("mirror", "quarter_turn", "change_tone", "tint")],
    )
    copies = {name: EDITS[name](photo, Random(1)) for name in names}
    images = list((copies | {"original": photo} | photos(18)).items())
    sources = [source(tmp_path / str(n), dict(images[n::8])) for n in range(8)]
    one, four = curate(sources, tmp_path / "one"), curate(sources, tmp_path / "four", workers=4)
    assert merges(one) == dict.fromkeys(copies, "original")
    assert one.ledger() == four.ledger() and one.manifest.matches == four.manifest.matches
    monkeypatch.setattr(resolve, "LINKS_PER_BUCKET", 4)
    in_cells = merges(curate(sources, tmp_path / "cells", settings={"dedup.scan": 30}))
    # A search of some cells may miss the edits that move a descriptor furthest.
    assert in_cells | dict.fromkeys(("crop_to_half", "tilt", "change_aspect", "several"), "original") == merges(one)

    row = rows(one)["crop_to_half"]
    detail = json.loads(row["detail"])
    assert (row["reason"], detail["method"], detail["edits"]) == ("near_duplicate", "aligned_pixels", "cropped")
    assert detail["distance"] < 0.02 and detail["overlap"] == pytest.approx(0.5, abs=0.02)
    texts = {sample["sample"]: sample["texts"] for sample in one.samples().to_pylist()}[row["sample"]]
    assert len(texts) == 1 + len(copies) and texts[0]["text"].endswith("original")


def test_a_hundred_copies_count_as_images(tmp_path):
    photo = drawn_photo(99, 400, 300)
    copies = {f"copy{n}": photo.crop((n // 10 + 1, n % 10, 400, 300)) for n in range(99)}
    dataset = curate(source(tmp_path / "in", copies | {"original": photo} | photos(20)), tmp_path / "out", workers=2)
    assert Counter(row["verdict"] for row in rows(dataset).values()) == {"kept": 21, "merged": 99}


def test_of_pages_in_one_layout_only_the_true_copy_merges(tmp_path):
    random = Random(0)
    texts = [[sentence(random, 8) for _ in range(18)] for _ in range(10)]
    pages = {f"page{n}": draw_page(lines) for n, lines in enumerate(texts)}
    pages |= {
        "rescaled": ImageOps.scale(pages["page3"], 0.6),
        "amended": draw_page([*texts[5][:-1], sentence(random, 8)]),
    }
    dataset = curate(source(tmp_path / "in", pages), tmp_path / "out")
    assert merges(dataset) == {"rescaled": "page3"}
    assert doubts(dataset, tmp_path / "out") == {frozenset(("amended", "page5"))}


def test_a_later_version_reads_only_new_images_and_their_candidates(tmp_path):
    out, old = tmp_path / "out", photos(3)
    first = curate(source(tmp_path / "a", old | {"small": ImageOps.scale(old["photo1"], 0.5)}), out)
    new = {
        "larger": ImageOps.scale(old["photo0"], 2),
        "fresh": drawn_photo(50),
        "fresh_crop": crop(drawn_photo(50), Random(0)),
    }
    unrelated = next(row for row in first.samples().to_pylist() if row["sample"] == rows(first)["photo2"]["key"])
    with (out / unrelated["shard"]).open("r+b") as shard:
        shard.seek(unrelated["offset"])
        shard.write(bytes(unrelated["length"]))

    second = curate(source(tmp_path / "b", new), out)
    assert merges(second) == {"small": "photo1", "larger": "photo0", "fresh_crop": "fresh"}
    assert rows(second)["larger"]["sample"] == rows(first)["photo0"]["sample"]
    assert curate(tmp_path / "b/list.jsonl", out).version == second.version == 2


def test_copies_are_decided_again_when_their_survivor_leaves(tmp_path):
    photo, out = drawn_photo(0), tmp_path / "out"
    copies = source(tmp_path / "b", {"medium": ImageOps.scale(photo, 0.8), "small": ImageOps.scale(photo, 0.5)})
    assert merges(curate([source(tmp_path / "a", {"large": photo}), copies], out)) == {
        "medium": "large",
        "small": "large",
    }
    assert merges(curate(source(tmp_path / "a", {"other": drawn_photo(1)}), out)) == {"small": "medium"}


def test_new_settings_give_the_result_of_a_clean_run(tmp_path):
    images, out = photos(2), tmp_path / "out"
    copies = {"crop": images["photo0"].crop((0, 0, 250, 200)), "small": ImageOps.scale(images["photo1"], 0.5)}
    listed = source(tmp_path / "in", images | copies)
    assert merges(curate(listed, out, settings={"dedup.near": False})) == {}
    assert merges(curate(listed, out, settings={"dedup.near": True})) == {"crop": "photo0", "small": "photo1"}
    strict = curate(listed, out, settings={"dedup.min_overlap": 0.9})
    assert merges(strict) == {"small": "photo1"}
    assert strict.ledger() == curate(listed, tmp_path / "clean", settings={"dedup.min_overlap": 0.9}).ledger()


@pytest.mark.parametrize("near", [True, False])
def test_exclusion_is_counted_by_source_and_remembered(tmp_path, near):
    images, out, later = photos(4), tmp_path / "out", drawn_photo(50)
    first = source(tmp_path / "eval1", {"exact": images["photo0"], "later": later})
    second = source(tmp_path / "eval2", {"edited": watermark(crop(images["photo1"], Random(0)), Random(0))})
    curate(source(tmp_path / "a", images), out, exclude=[first, second], settings={"dedup.near": near})
    dataset = curate(source(tmp_path / "b", {"mirrored": ImageOps.mirror(later)}), out)
    dropped = {name: row for name, row in rows(dataset).items() if row["verdict"] != "kept"}
    assert {(row["verdict"], row["reason"]) for row in dropped.values()} == {("dropped", "eval_overlap")}
    sources = {name: Path(json.loads(row["detail"])["source"]).parent.name for name, row in dropped.items()}
    assert sources == {"photo0": "eval1", "photo1": "eval2", "mirrored": "eval1"}


def test_reviews_hold_in_later_versions(tmp_path):
    photo, out = drawn_photo(0), tmp_path / "out"
    labels = dict(zip(("label_a", "label_b"), LOOK_ALIKES["product_label"](Random(0), drawn_photo(1)), strict=True))
    first = curate(source(tmp_path / "a", labels | {"photo": photo, "crop": crop(photo, Random(0))}), out)
    assert merges(first) == {"crop": "photo"} and doubts(first, out) == {frozenset(labels)}
    keys = {name: row["key"] for name, row in rows(first).items()}
    record_review(Store(out), keys["photo"], keys["crop"], False, "tester")
    record_review(Store(out), keys["label_a"], keys["label_b"], True, "tester")

    for dataset in (
        curate([], out),
        curate(source(tmp_path / "b", {"other": drawn_photo(2)}), out, settings={"dedup.min_agreement": 0.9}),
    ):
        [(copy, survivor)] = merges(dataset).items()
        assert {copy, survivor} == set(labels) and rows(dataset)[copy]["reason"] == "reviewed_same"
        assert doubts(dataset, out) == set()
    assert curate([], out).version == 3
