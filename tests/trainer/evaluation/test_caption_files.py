import json

import pytest

import pairloom
from tests import drawing

ROWS = drawing.rows(range(12))


def write_images(folder):
    folder.mkdir(parents=True)
    for row in ROWS:
        (folder / f"{row['id']}.jpg").write_bytes(row["image"])
    return folder


def test_xm3600_scores_as_the_same_pairs_in_a_table(tmp_path, reference):
    write_images(tmp_path / "xm/images")
    lines = [
        {"image/key": row["id"], "image/locale": "ar"}
        | {each["lang"]: {"caption": [each["text"]], "caption/tokenized": ["unused"]} for each in row["captions"]}
        for row in ROWS
    ]
    (tmp_path / "xm/captions.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    expected = pairloom.evaluate_retrieval(reference, drawing.write_table(tmp_path / "pairs.parquet", ROWS))
    for source in ("xm", "xm/captions.jsonl"):
        assert pairloom.evaluate_retrieval(reference, tmp_path / source) == expected
    (tmp_path / "xm/captions.jsonl").write_text(json.dumps(lines[0]) + "\n{")
    with pytest.raises(pairloom.PairloomError, match="line 2"):
        pairloom.evaluate_retrieval(reference, tmp_path / "xm")


def test_a_karpathy_file_gives_its_test_split(tmp_path, reference):
    photos = write_images(tmp_path / "photos/val2014").parent
    images = [
        {"filepath": "val2014", "filename": f"{row['id']}.jpg", "split": "test" if number < 8 else "restval"}
        | {"sentences": [{"tokens": [], "raw": row["captions"][0]["text"]}]}
        for number, row in enumerate(ROWS)
    ]
    (file := tmp_path / "dataset_coco.json").write_text(json.dumps({"images": images, "dataset": "coco"}))
    table = drawing.write_table(tmp_path / "pairs.parquet", ROWS[:8])
    expected = {"en": pairloom.evaluate_retrieval(reference, table)["en"]}
    assert pairloom.evaluate_retrieval(reference, file, images=photos) == expected
    assert pairloom.evaluate_retrieval(reference, file, images=photos, split="restval")["en"]["images"] == 4
    for options, message in [({}, "--images"), ({"images": photos, "split": "val"}, "only restval, test")]:
        with pytest.raises(pairloom.PairloomError, match=message):
            pairloom.evaluate_retrieval(reference, file, **options)
