import csv
import json
import os
import signal
import subprocess
import sys
import time

import pytest

import pairloom
from tests.curation.sources.making import json_lines, picture, tar_of, write
from tests.upkeep import in_this_process  # noqa: F401

EXACT_ONLY = {"dedup.near": False}


def curate(sources, out, workers=1, **settings):
    return pairloom.curate(sources, out, settings=EXACT_ONLY | settings, workers=workers)


def table_of(folder, name, captions, first_seed=0):
    """One picture for each caption, or for each list of them."""
    rows = []
    for seed, caption in enumerate(captions, first_seed):
        write(folder / f"{seed}.jpg", picture(seed))
        rows.append({"image": f"{seed}.jpg", "captions": caption})
    return write(folder / name, json_lines(rows))


def test_every_pair_of_mixed_sources_has_a_ledger_row(tmp_path):
    write(tmp_path / "in/a.jpg", picture(0))
    with open(table := tmp_path / "in/list.csv", "w", encoding="utf-16", newline="") as file:
        rows = [
            ("ID", "Image", "Caption", "Shop"),
            ("x1", "a.jpg", "Red\nBicycle", "Köln"),
            ("x2", "b.jpg", "Gone", ""),
        ]
        csv.writer(file, delimiter=";").writerows([*rows, "abcdef"])
    members = {"1.JPG": picture(1), "1.txt": b"IMG_0042.jpg", "2.jpg": picture(2, "PNG"), "3.webp": picture(3, "WEBP")}
    tar = write(tmp_path / "a.tar", tar_of(members))
    page = write(tmp_path / "page.html", '<img src="in/a.jpg" alt="A local file">')

    dataset = curate([table, tar, page], tmp_path / "out")

    ledger = dataset.ledger().to_pylist()
    assert [(row["text"], row["verdict"], row["reason"]) for row in ledger] == [
        ("Red Bicycle", "kept", None),
        ("Gone", "failed", "file_missing"),
        (None, "failed", "malformed_row"),
        *[(None, "kept", None)] * 3,
        ("A local file", "failed", "relative_link"),
    ]
    assert (ledger[2]["source"], ledger[3]["text_issue"]) == (f"{table}#5", "file_name")
    (sample,) = (sample for sample in dataset.samples().to_pylist() if sample["id"] == "x1")
    assert json.loads(sample["extra"]) == json.loads(ledger[0]["extra"]) == {"Shop": "Köln"}


def test_unspaced_scripts_and_vowel_signs_survive_and_are_counted_by_language(tmp_path):
    captions = [
        "一只小狗在草地上跑",
        "犬が芝生の上を走る",
        "สุนัขวิ่งอยู่บนสนามหญ้า",
        ["कुल मिलाकर तीन घर", "कल मिलाकर तीन घर"],
    ]
    dataset = curate(table_of(tmp_path, "list.jsonl", captions), tmp_path / "out")
    assert {lang: counts["kept"] for lang, counts in dataset.report()["languages"].items()} == {
        "zh": 1,
        "ja": 1,
        "th": 1,
        "hi": 2,
    }


def test_fewer_survivors_than_workers(tmp_path):
    table = table_of(tmp_path, "list.jsonl", ["A dog runs across the field", "Ein Hund läuft über die Wiese"])
    with pytest.raises(pairloom.PairloomError, match=r"filter\.languages"):
        curate(table, tmp_path / "out", workers=4, **{"filter.languages": "fr"})
    dataset = curate(table, tmp_path / "out", workers=4, **{"filter.languages": "de"})
    assert (dataset.version, len(dataset), dataset.report()["samples"]) == (1, 1, 1)


def test_a_dataset_is_a_source_but_not_of_the_folder_that_holds_it(tmp_path):
    write(tmp_path / "in/cats/a.jpg", picture(0))
    write(tmp_path / "in/b.jpg", picture(1))
    write(tmp_path / "in/b.json", json.dumps({"text": "Ein Hund", "lang": "de", "id": "b"}))
    curate(tmp_path / "in", tmp_path / "in/out")
    first = curate(tmp_path / "in", tmp_path / "in/out")
    second = curate(tmp_path / "in/out", tmp_path / "copy")
    assert (first.version, len(first)) == (1, 2)
    columns = ["origin", "text", "lang", "kind", "id", "verdict"]
    assert second.ledger().select(columns).sort_by("origin") == first.ledger().select(columns).sort_by("origin")


def test_a_cut_tar_publishes_nothing(tmp_path):
    tar = write(tmp_path / "a.tar", tar_of({"0.jpg": picture(0).ljust(2048), "1.jpg": picture(1)})[:2560])
    with pytest.raises(pairloom.PairloomError, match=r"a\.tar is cut short"):
        curate(tar, tmp_path / "out")
    assert not list(tmp_path.glob("out/versions/*"))


def test_a_job_killed_after_its_first_list_ends_like_one_that_was_not(tmp_path):
    sizes = [5, 150, 150]
    lists = [table_of(tmp_path, f"{n}.jsonl", ["a picture"] * size, 1000 * n) for n, size in enumerate(sizes)]
    out = tmp_path / "out"
    code = "import sys, pairloom; pairloom.curate(sys.argv[2:], sys.argv[1], settings={'dedup.near': False}, workers=1)"
    with subprocess.Popen([sys.executable, "-c", code, out, *lists], start_new_session=True) as job:
        while job.poll() is None and not list(out.glob("staging/done/ingest/*")):
            time.sleep(0.002)
        os.killpg(job.pid, signal.SIGKILL)
    assert not list(out.glob("versions/*"))
    assert curate(lists, out).ledger() == curate(lists, tmp_path / "straight").ledger()
