from PIL import Image, ImageDraw, ImageFont

import pairloom
from pairloom.pipelines.stages.context import JobContext
from tests import drawing
from tests.curation.fetching.conftest import no_proxy_from_outside  # noqa: F401
from tests.curation.fetching.web import Site
from tests.pipelines.stages.test_fetch import listed
from tests.traces import SECRET, traces
from tests.upkeep import in_this_process  # noqa: F401

SETTINGS = {"fetch.allow_private": True, "dedup.near": False, "image.short_side": 96}


def sign(text, size):
    page = Image.new("RGB", (800, 288), "white")
    ImageDraw.Draw(page).text((30, 100), text, "black", ImageFont.load_default(size))
    return drawing.encoded(page)


def readings(dataset):
    return {
        sample["origin"].rpartition("/")[2]: text["text"]
        for sample in dataset.samples().to_pylist()
        for text in sample["texts"]
        if text["kind"] == "ocr"
    }


def test_adding_ocr_downloads_nothing_again_and_reads_each_image_once(tmp_path):
    out = tmp_path / "dataset"
    signs = {
        "/old": sign("Mail anna@shop.test", 64),
        "/zoo": sign(f"Feed the {SECRET}", 64),
        "/new": sign("Total 12", 16),
    }

    def curate(sources, ocr):
        return pairloom.curate(sources, out, settings=SETTINGS | {"image.ocr": ocr}, workers=1)

    with Site(signs) as site:
        old = listed(tmp_path / "old.parquet", [f"{site.url}/{name}" for name in ("old", "zoo", "1.jpg")])
        first = curate(old, ocr=False)
        second = curate([old, listed(tmp_path / "new.parquet", [f"{site.url}/new"])], ocr=True)
        expected = {"old": "Mail [email]", "zoo": f"Feed the {SECRET}", "new": "Total 12"}
        assert (readings(first), readings(second)) == ({}, expected)
        assert any("OCR read 2 images at the stored size" in note for note in second.report()["notes"])
        assert readings(curate([], ocr=False)) == {}
        assert readings(curate([], ocr=True)) == expected

        assert any("readings" in folder for folder in traces(out))
        pairloom.takedown(out, f"{site.url}/zoo", workers=1)
        assert not traces(out)

        pairloom.gc(out, keep=1, staging=True)
        more = drawing.write_table(tmp_path / "more.parquet", drawing.rows([0]))
        assert readings(curate(more, ocr=True)) == {"old": expected["old"], "new": expected["new"]}
        assert not list(out.glob("staging/readings/*/*/*"))
        assert set(site.image_hits().values()) == {1}


def test_a_dataset_whose_downloads_were_named_after_ocr_keeps_them(tmp_path, monkeypatch):
    with Site() as site:
        source = listed(tmp_path / "a.parquet", site.urls(2))
        with monkeypatch.context() as earlier_release:
            earlier_release.setattr(JobContext, "stored_with", property(lambda job: job.settings.image))
            pairloom.curate(source, tmp_path / "dataset", ocr=True, settings=SETTINGS, workers=1)
        for ocr, version in ((True, 1), (False, 2)):
            dataset = pairloom.curate(source, tmp_path / "dataset", settings=SETTINGS | {"image.ocr": ocr}, workers=1)
            assert (dataset.version, site.image_hits().total()) == (version, 2)
