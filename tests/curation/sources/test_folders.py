import json
import os

import pytest

from pairloom.curation.core.errors import PairloomError
from tests.curation.sources.making import (
    json_lines,
    notes_of,
    pairs_of,
    picture,
    records_of,
    splits_of,
    stamps_of,
    write,
)


def test_sidecars_class_folders_and_bare_images(tmp_path):
    files = {
        "a.JPG": picture(0),
        "a.txt": "Ein Mädchen läuft\r\n".encode("utf-16"),
        "b.png": picture(1),
        "b.json": json.dumps({"caption": "a dog", "id": 4}),
        "images/2021/c.jpg": picture(2),
        "train/sea_lion/d.jpg": picture(3),
        "train/sea_lion/download": picture(4),
        "LICENSE.txt": "see http://a.test/licence",
        "Thumbs.db": b"\0",
        "._a.JPG": b"\0",
        ".cache/e.jpg": picture(5),
        "__MACOSX/f.jpg": b"\0",
    }
    for name, content in files.items():
        write(tmp_path / name, content)
    assert pairs_of(tmp_path) == [
        (picture(0), "Ein Mädchen läuft"),
        (picture(1), "a dog"),
        (picture(2),),
        (picture(3), "sea lion"),
        (picture(4), "sea lion"),
    ]
    assert pairs_of(tmp_path, folder_labels=False)[-1] == (picture(4),)
    assert pairs_of(tmp_path / "a.JPG") == [(picture(0), "Ein Mädchen läuft")]


def test_metadata_describes_its_images_and_the_others_stay(tmp_path):
    for seed, name in enumerate(["train/a.jpg", "train/b.jpg", "test/a.jpg"]):
        write(tmp_path / name, picture(seed))
    write(tmp_path / "train/metadata.jsonl", json_lines([{"file_name": "a.jpg", "text": "one"}]))
    write(tmp_path / "test/metadata.csv", "file_name,text\na.jpg,two\ngone.jpg,three\n")
    assert pairs_of(tmp_path) == [(picture(2), "two"), ("file_missing", "three"), (picture(0), "one"), (picture(1),)]


def test_a_table_without_texts_costs_no_image_its_own(tmp_path):
    for seed, name in enumerate(["a.jpg", "b.jpg", "cats/c.jpg"]):
        write(tmp_path / name, picture(seed))
    write(tmp_path / "a.txt", "one")
    write(tmp_path / "sizes.csv", "file,width\na.jpg,48\nb.jpg,48\ncats/c.jpg,48\n")
    assert pairs_of(tmp_path) == [*((picture(n),) for n in range(3)), (picture(0), "one"), (picture(2), "cats")]


def test_a_table_is_not_a_note_for_starting_like_one(tmp_path):
    for name in ("license_plates.csv", "credits.csv", "LICENSE-CC.txt"):
        write(tmp_path / name, f"url\nhttp://a.test/{name}\n")
    assert pairs_of(tmp_path) == [("http://a.test/license_plates.csv",)]


def test_a_list_of_urls_among_images_is_not_fetched_unasked(tmp_path):
    write(tmp_path / "a.jpg", picture())
    write(tmp_path / "found.csv", "url\nhttp://a.test/a.jpg\n")
    assert pairs_of(tmp_path) == [(picture(),)]
    assert notes_of(tmp_path) == {"unfetched_lists": {"found.csv": 1}, "unused_files": {".csv": 1}}
    assert pairs_of(tmp_path, url_column="url") == [("http://a.test/a.jpg",), (picture(),)]


def test_a_folder_of_tables_passes_over_others_but_not_over_damage(tmp_path):
    write(tmp_path / "a.csv", "url\nhttp://a.test/a.jpg\n")
    write(tmp_path / "prices.csv", "item,price\nnail,3\n")
    assert pairs_of(tmp_path) == [("http://a.test/a.jpg",)]
    assert notes_of(tmp_path)["tables_without_images"] == {"prices.csv": 1}
    write(tmp_path / "b.parquet", b"PAR1 cut")
    with pytest.raises(PairloomError, match=r"b\.parquet"):
        splits_of(tmp_path)


def test_an_empty_folder_is_an_error(tmp_path):
    with pytest.raises(PairloomError, match="nothing to read"):
        splits_of(tmp_path)


def test_one_new_file_changes_one_split(tmp_path):
    for number in range(600):
        write(tmp_path / f"{number}.jpg", b"x")
    before = stamps_of(tmp_path)
    write(tmp_path / "300b.jpg", b"x")
    with_image = stamps_of(tmp_path)
    write(tmp_path / "17.txt", "a new caption")
    assert len(before) > 4
    assert len(set(before) - set(with_image)) == len(set(with_image) - set(stamps_of(tmp_path))) == 1


def test_links_pipes_and_undecodable_names(tmp_path):
    folder = tmp_path / "in"
    write(tmp_path / "elsewhere" / "a.jpg", picture(0))
    write(folder / os.fsdecode(b"caf\xe9.jpg"), picture(1))
    (folder / "cats").symlink_to(tmp_path / "elsewhere")
    (folder / "loop").symlink_to(folder)
    (folder / "dangling.jpg").symlink_to(tmp_path / "gone")
    os.mkfifo(folder / "pipe.jpg")
    os.mkfifo(folder / "socket")
    assert pairs_of(folder) == [(picture(1),), (picture(0), "cats"), ("file_missing",), ("not_a_file",)]
    assert records_of(folder)[0].origin == f"{folder}/caf�.jpg"


@pytest.mark.parametrize(("neighbour", "expected"), [("bus", [("bus",), ("train",)]), ("test", [(), ()])])
def test_train_is_a_class_only_among_classes(tmp_path, neighbour, expected):
    for folder in (neighbour, "train"):
        write(tmp_path / folder / "a.jpg", picture())
    assert [pair[1:] for pair in pairs_of(tmp_path)] == expected
