"""The report in a real browser, `explain` and `review`, on one dataset with planted copies and hostile text."""

import json
import os
import shutil
import subprocess

import pytest
from selectolax.lexbor import LexborHTMLParser

import pairloom
from benchmarks.drawn_photos import drawn_photo
from pairloom.cli.main import main
from tests.drawing import encoded, jpeg, write_table
from tests.upkeep import in_this_process  # noqa: F401

HOSTILE = '"><img src=x onerror=document.body.remove()><script>document.body.remove()</script>\x1b[2J'


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder, photo = tmp_path_factory.mktemp("reviewed"), drawn_photo(1)
    table = [
        {"id": "original", "image": encoded(photo), "text": "A harbour in the morning"},
        {"id": "shrunk", "image": encoded(photo.reduce(2)), "text": "Boats at anchor"},
        {"id": "other", "image": encoded(drawn_photo(2)), "text": "A field of stones"},
        {"id": HOSTILE, "image": jpeg(3, (20, 20)), "text": "An icon of a boat"},
    ]
    return pairloom.curate(write_table(folder / "a.parquet", table), folder / "dataset")


def answer(capsys, *arguments):
    assert main(list(map(str, arguments))) == 0
    return capsys.readouterr().out


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_page_opens_offline_and_shows_hostile_text_as_text(dataset, tmp_path):
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"
    as_root = ["--no-sandbox"] * (os.geteuid() == 0)
    command = [
        "chromium",
        *flags.split(),
        *as_root,
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path}",
    ]
    page = LexborHTMLParser(
        subprocess.check_output([*command, "--dump-dom", f"file://{dataset.report_page}"], timeout=120)
    )
    assert [tile.text() for tile in page.css(".tiles b")] == ["4", "2", "1", "1", "0", "2"]
    assert [label.text() for label in page.css(".group b")] == ["Survivor of 2 images", "Near duplicate"]
    assert page.css_first(".examples small").attributes["title"] == HOSTILE
    assert not page.css("script, link") and len(page.css("img")) == len(page.css("img[src^='data:image/jpeg']")) == 3


def test_explain_says_why_an_id_vanished(dataset, capsys):
    story = json.loads(answer(capsys, "explain", dataset.url, "shrunk", "--json"))
    ((pair,), (sample,)) = story["pairs"], story["samples"]
    assert (pair["verdict"], pair["reason"], sample["id"]) == ("merged", "near_duplicate", "original")
    assert {"method", "distance"} <= set(json.loads(pair["detail"]))
    assert pairloom.explain(dataset, sample["sample"])["pair_count"] == 2
    assert pairloom.explain(dataset, pair["source"])["pairs"] == [pair]
    told = answer(capsys, "explain", dataset.url, HOSTILE)
    assert "image_too_small" in told and "\x1b" not in told
    assert main(["explain", dataset.url, "nobody"]) == 1


def test_reviews_hold_in_later_versions(dataset, tmp_path, capsys):
    out = shutil.copytree(dataset.url, tmp_path / "copy")
    answer(capsys, "review", out, "shrunk", "original", "different", "--by", "first-reviewer")
    assert sorted(pairloom.curate([], out).samples()["id"].to_pylist()) == ["original", "other", "shrunk"]
    answer(capsys, "review", out, "other", "shrunk", "same")
    later = pairloom.curate(write_table(tmp_path / "b.parquet", [{"id": "new", "image": jpeg(9)}]), out)
    assert (later.version, len(later), later.report()["reasons"]["reviewed_same"]) == (3, 3, 1)
    assert "first-reviewer found" in answer(capsys, "explain", out, "original")
    assert main(["review", str(out), "original", "other", "maybe"]) == 2


def test_explain_finds_a_file_by_its_bare_name(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for seed, name in enumerate(["Foto (1).JPG", "Altes Foto (1).JPG"]):
        (folder / name).write_bytes(jpeg(seed))
    dataset = pairloom.curate(folder, tmp_path / "dataset", settings={"dedup.near": False})
    assert [pair["origin"] for pair in pairloom.explain(dataset, "Foto (1).JPG")["pairs"]] == [
        str(folder / "Foto (1).JPG")
    ]
