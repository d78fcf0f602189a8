import datetime
import json
import os

import openpyxl
import pyarrow as pa
import pytest

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.sources import documents
from tests.curation.sources.making import (
    json_lines,
    pairs_of,
    parquet,
    picture,
    records_of,
    splits_of,
    stamps_of,
    write,
)

URL = "http://a.test/a.jpg"


@pytest.mark.parametrize("row_group_size", [7, 1000, 100_000])
def test_parquet_rows_come_once_and_in_order_whatever_the_row_groups(tmp_path, row_group_size):
    urls = [f"http://a.test/{n}" for n in range(9001 if row_group_size > 7 else 2500)]
    path = parquet(tmp_path / "a.parquet", {"URL": urls, "TEXT": urls}, row_group_size=row_group_size)
    records = records_of(path)
    assert len(splits_of(path)) >= 8
    assert [(record.source, record.url) for record in records] == [(f"{path}#{n}", u) for n, u in enumerate(urls, 1)]


def test_hugging_face_images_and_class_labels(tmp_path):
    features = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["cat", "sea_lion"]}}}}
    images = [{"bytes": picture(0), "path": "a.jpg"}, {"bytes": None, "path": "b.jpg"}, None]
    table = pa.table({"image": images, "label": [1, 0, -1]}, metadata={"huggingface": json.dumps(features)})
    path = parquet(tmp_path / "train.parquet", table)
    missing = stamps_of(path)
    write(tmp_path / "b.jpg", picture(1))
    assert pairs_of(path) == [(picture(0), "sea lion"), (picture(1), "cat"), ("no_image",)]
    assert records_of(path)[0].origin == "a.jpg"
    assert stamps_of(path) != missing


def test_odd_cells_do_not_stop_a_parquet_file(tmp_path):
    table = {
        "url": [URL, URL],
        "text": pa.array([b"caf\xe9", b"tea"]).view(pa.string()),
        "taken": [datetime.date(2020, 1, 2), None],
        "mask": [bytes(1000), None],
    }
    path = parquet(tmp_path / "a.parquet", table)
    assert pairs_of(path) == [(URL, "caf�"), (URL, "tea")]
    assert json.loads(records_of(path)[0].extra) == {"taken": "2020-01-02", "mask": "(1,000 bytes)"}


def test_a_parquet_map_holds_a_caption_for_each_language(tmp_path):
    captions = pa.array([[("en", "a dog"), ("de", "ein Hund")]], pa.map_(pa.string(), pa.string()))
    (record,) = records_of(parquet(tmp_path / "a.parquet", {"url": [URL], "captions": captions}))
    assert [caption[:2] for caption in record.captions] == [("a dog", "en"), ("ein Hund", "de")]


def test_parquet_columns_of_one_name_are_refused(tmp_path):
    with pytest.raises(PairloomError, match="several columns called 'image'"):
        splits_of(parquet(tmp_path / "a.parquet", pa.table([[URL], [URL]], ["image", "image"])))


def test_a_cut_parquet_file_is_named(tmp_path):
    path = parquet(tmp_path / "a.parquet", {"url": [URL]})
    with pytest.raises(PairloomError, match=r"a\.parquet is cut short"):
        splits_of(write(path, path.read_bytes()[:-20]))


def test_paths_in_a_table(tmp_path):
    image = write(tmp_path / "pictures" / "a.jpg", picture())
    write(tmp_path / "large.jpg", bytes(5000))
    os.mkfifo(tmp_path / "pipe.jpg")
    expected = {
        "pictures/a.jpg": picture(),
        ".\\pictures\\a.jpg": picture(),
        str(image): picture(),
        f"file://{image}": picture(),
        URL: URL,
        "list.jsonl": "not_an_image",
        "gone.jpg": "file_missing",
        "a\0.jpg": "file_missing",
        "pipe.jpg": "not_a_file",
        "/dev/zero": "not_a_file",
        "pictures": "not_a_file",
        "large.jpg": "too_large",
        "memory://a.jpg": "unsupported_scheme",
        "data:image/png;base64,AAAA": "unsupported_scheme",
    }
    path = write(tmp_path / "list.jsonl", json_lines({"image": name, "text": "kept"} for name in expected))
    assert pairs_of(path, max_image_bytes=4000) == [(result, "kept") for result in expected.values()]
    assert {record.origin for record in records_of(path)[:4]} == {str(image)}


def test_a_url_column_never_reads_a_file(tmp_path):
    image = write(tmp_path / "a.jpg", picture())
    path = parquet(tmp_path / "a.parquet", {"url": ["a.jpg", str(image), f"file://{image}", None]})
    assert pairs_of(path) == [("invalid_url",), ("invalid_url",), ("unsupported_scheme",), ("no_image",)]


def test_a_file_beside_a_url_is_used_when_it_is_there(tmp_path):
    path = write(tmp_path / "list.csv", f"file_name,url\na.jpg,{URL}\n")
    missing = stamps_of(path)
    assert pairs_of(path) == [(URL,)]
    write(tmp_path / "a.jpg", picture())
    assert pairs_of(path) == [(picture(),)]
    assert stamps_of(path) != missing


def test_coco_captions_find_their_images(tmp_path):
    write(tmp_path / "val2017" / "1.jpg", picture(1))
    write(tmp_path / "val2017" / "2.jpg", picture(2))
    document = {
        "images": [{"id": n, "file_name": f"{n}.jpg"} for n in (1, 2, 3)],
        "annotations": [{"image_id": n, "caption": text} for n, text in [(1, "a"), (3, "b"), (1, "c"), (9, "d")]],
    }
    path = write(tmp_path / "annotations" / "captions_val2017.json", json.dumps(document, indent=1))
    expected = [(picture(1), "a", "c"), (picture(2),), ("file_missing", "b"), ("no_image", "d")]
    assert pairs_of(path) == pairs_of(tmp_path) == expected


def test_coco_instances_are_refused_with_advice(tmp_path):
    path = write(tmp_path / "instances.json", json.dumps({"images": [], "annotations": [{"bbox": []}]}))
    with pytest.raises(PairloomError, match="use the captions file"):
        splits_of(path)


def test_a_document_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_DOCUMENT_BYTES", 10)
    with pytest.raises(PairloomError, match="JSON Lines or Parquet"):
        splits_of(write(tmp_path / "a.json", json.dumps([{"url": URL}])))


def test_a_workbook_is_read_from_every_sheet_with_an_image_column(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes for the team"])
    for title in ("May", "June"):
        sheet = workbook.create_sheet(title)
        for row in (["Pictures"], [], ["ID", "Image URL", "Caption"], [7.0, URL, f"{title}_x000D_"], [], [8, URL]):
            sheet.append(row)
    workbook.save(path := tmp_path / "list.xlsx")
    assert pairs_of(path) == [(URL, "May"), (URL,), (URL, "June"), (URL,)]
    first = records_of(path)[0]
    assert (first.source, first.id) == (f"{path}#May!4", "7")
