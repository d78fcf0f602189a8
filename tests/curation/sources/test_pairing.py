"""Which text goes with which picture."""

import textwrap
import unicodedata

import pytest

from tests.curation.sources.making import (
    cleaned_of,
    folder_of,
    json_lines,
    notes_of,
    pairs_of,
    picture,
    stamps_of,
    tar_of,
    write,
)

PROSE = "A red rose stands in a tall glass vase on the table, and behind it a Paris street lies wet from the rain."


def both(tmp_path, files):
    files = {name: picture(it) if isinstance(it, int) else it.encode() for name, it in files.items()}
    return folder_of(tmp_path / "in", files), write(tmp_path / "a.tar", tar_of(files))


def test_masks_and_namesakes_get_no_photos_caption(tmp_path):
    files = {"0.jpg": 0, "0.mask.png": 1, "0.txt": "one", "0_depth.png": 2, "shot.2.jpg": 3, "shot.jpg": 4}
    for source in both(tmp_path, files | {"shot.txt": "two"}):
        assert pairs_of(source) == [(picture(0), "one"), (picture(3),), (picture(4), "two")]
        assert notes_of(source)["unused_files"] == {".png": 2}


def test_a_shards_other_fields_are_unused_until_a_setting_names_them(tmp_path):
    files = {}
    for n in range(2):
        files |= {f"{n}.jpg": n, f"{n}.flow.png": n + 2, f"{n}.txt": f"text {n}", f"{n}.syn": f"more {n}"}
    _, tar = both(tmp_path, files)
    assert pairs_of(tar) == [(picture(n), f"text {n}") for n in range(2)]
    assert notes_of(tar)["unused_files"] == {".png": 2, ".syn": 2}
    named = pairs_of(tar, image_column="flow.png", text_columns=["syn"])
    assert named == [(picture(n + 2), f"text {n}", f"more {n}") for n in range(2)]


def test_a_sidecars_name_may_go_on_after_its_images(tmp_path):
    files = {"a.jpg": 0, "a.de.txt": "Gift", "a_caption.txt": "A bottle of poison", "a_black.txt": "lost", "B.JPG": 1}
    files |= {"b.txt": "A red rose", "c.jpg": 2, "c.jpg.supplemental-metadata.json": '{"description": "The old town"}'}
    folder, _ = both(tmp_path, files)
    assert cleaned_of(folder) == [
        ("A red rose", "en"),
        ("Gift", "de"),
        ("A bottle of poison", "en"),
        ("The old town", "en"),
    ]
    assert notes_of(folder)["unused_files"] == {".txt": 1}


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("A red rose after the rain\r\nClose view of wet petals\r\nEine rote Rose nach dem Regen\r\n", 3),
        ("a dog runs on the grass\na brown dog", 2),
        ("A man rides a horse.\na man on a horse\nA rider on a beach.\nA horse by the sea\nTwo animals.", 5),
        ("一只小狗在草地上跑\n草地上有一只狗", 2),
        *((textwrap.fill(f"{PROSE} {PROSE}", width), 1) for width in (30, 50, 72, 100)),
        (textwrap.fill(PROSE.lower().rstrip(".") * 2, 70), 1),
        (f"{PROSE} It is dusk.\n\n{PROSE}", 1),
        ("The picture shows:\n- a red rose\n- a glass vase", 1),
        ("rose\nvase\nrain", 1),
    ],
)
def test_one_caption_on_each_line_but_wrapped_prose_stays_whole(tmp_path, text, count):
    for source in both(tmp_path, {"a.jpg": 0, "a.txt": text}):
        assert len(pairs_of(source)[0]) - 1 == count


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        (["img/10_red rose"], ["red rose"]),
        (["001.Black_Albatross", "n02085620-Chihuahua"], ["Black Albatross", "Chihuahua"]),
        (["images", "padded_images"], []),
        (["Flicker8k_Dataset"], []),
        (["JPEGImages", "train_images_256", "val2017", "DCIM/100_PANA"], []),
        (["cats/images", "cats/masks", "dogs/train"], ["cats", "dogs"]),
        (["cat_photos", "dog_photos"], ["cat photos", "dog photos"]),
        (["face mask", "mask"], ["face mask", "mask"]),
        (["split=train/label=daisy", "split=train/label=__HIVE_DEFAULT_PARTITION__"], ["daisy"]),
    ],
)
def test_only_a_class_becomes_a_text(tmp_path, folders, labels):
    folder_of(tmp_path, {f"{folder}/a.jpg": 0 for folder in folders})
    assert [text for _, *texts in pairs_of(tmp_path) for text in texts] == labels
    assert notes_of(tmp_path).get("folder_labels", {}) == dict.fromkeys(labels, 1)


def test_box_files_and_a_tables_side_images_give_no_text(tmp_path):
    files = {"daisy/a.jpg": 0, "daisy/a.txt": "0 0.5 0.5 0.4 0.3\n1 0.1 0.2 0.3 1e-2\n", "b.jpg": 1, "blurred/b.jpg": 2}
    folder_of(tmp_path, files | {"metadata.csv": "image,text,hint\nb.jpg,one,blurred/b.jpg\n"})
    assert pairs_of(tmp_path) == [(picture(1), "one"), (picture(2),), (picture(0), "daisy")]


def test_a_name_finds_its_file_where_exactly_one_fits(tmp_path):
    decomposed = unicodedata.normalize("NFD", "é")
    folder_of(
        tmp_path, {"Images/a.jpg": 0, f"Images/caf{decomposed} 1.JPG": 1, "test/1.jpg": 2, "x/2.jpg": 3, "y/2.jpg": 4}
    )
    expected = {
        **dict.fromkeys(["a.jpg", "Images/a.jpg#0", "a.jpg#1", "images\\A.JPG", "a"], picture(0)),
        **dict.fromkeys(["C:\\Users\\Ann\\set\\Images\\a.jpg", "/home/nobody/set/Images/a.jpg"], picture(0)),
        **dict.fromkeys(["Images/café 1.jpg", "caf%C3%A9%201.jpg"], picture(1)),
        **dict.fromkeys(["train/1.jpg", "D:/set/train/1.jpg", "2.jpg", f"{tmp_path}/x/a.jpg"], "file_missing"),
        "D:/set/y/2.jpg": picture(4),
    }
    path = write(tmp_path / "list.jsonl", json_lines({"image": name} for name in expected))
    assert pairs_of(path) == [(result,) for result in expected.values()]
    before = stamps_of(path)
    write(tmp_path / "more/a.jpg", picture(5))
    assert stamps_of(path) != before and pairs_of(path)[0] == ("file_missing",)


def test_a_deleted_file_is_not_replaced_by_its_mask_or_an_older_copy(tmp_path):
    folder_of(tmp_path, {"masks/a.jpg": 0, "img/b.jpg": 1, "old/img/c.jpg": 2, "img/img/d.jpg": 3})
    path = write(tmp_path / "list.csv", "image\na.jpg\nimg/c.jpg\nimg/d.jpg\n")
    assert pairs_of(path) == [("file_missing",), ("file_missing",), (picture(3),)]


def test_sidecars_may_lie_in_a_folder_of_their_own(tmp_path):
    for source in both(tmp_path, {"images/train/1.jpg": 0, "images/val/1.jpg": 1, "captions/val/1.txt": "one"}):
        assert pairs_of(source) == [(picture(0),), (picture(1), "one")]


def test_captions_find_their_images_in_a_folder_beside_their_own(tmp_path):
    lines = "".join(f"{n}_ab.jpg#{k}\ttext {n}{k} .\n" for n in range(2) for k in range(2))
    folder_of(tmp_path, {"text/token.txt": lines, "Flicker8k_Dataset/0_ab.jpg": 0, "Flicker8k_Dataset/1_ab.jpg": 1})
    assert pairs_of(tmp_path) == [(picture(n), f"text {n}{k} .") for n in range(2) for k in range(2)]
