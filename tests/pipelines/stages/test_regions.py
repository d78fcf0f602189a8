import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import pairloom
from pairloom.curation.dataset.verify import problems
from pairloom.trainer.evaluation.referring import Referring
from tests import drawing
from tests.detectors import save_detector
from tests.upkeep import in_this_process  # noqa: F401


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    return str(save_detector(tmp_path_factory.mktemp("detector")))


class Oracle:
    def __init__(self, dataset):
        self._boxes = {region["phrase"]: region["box"] for region in dataset.regions().to_pylist()}

    def prepared(self, rgb):
        return rgb

    def locate_prepared(self, images, phrases):
        return np.array([self._boxes[phrase] for phrase in phrases])


def row(seed, text, lang):
    return {"id": str(seed), "image": drawing.jpeg(seed), "captions": [{"text": text, "lang": lang}]}


def phrases_by_id(dataset):
    ids = dict(zip(*dataset.samples().select(["sample", "id"]).to_pydict().values(), strict=True))
    found = {}
    for region in dataset.regions().to_pylist():
        found.setdefault(ids[region["sample"]], set()).add(region["phrase"])
    return found


def encoded_images(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("staging/detections/*/*/image/*")}


def test_regions_are_published_and_each_image_is_encoded_once(tmp_path, detector):
    rows = [row(0, "A boat", "en"), row(1, "A horse stands", "en"), row(2, "Ein Boot", "de"), row(3, "A boat", "en")]
    rows[3]["image"] = b"not an image"
    out, settings = tmp_path / "dataset", {"regions.model": detector, "regions.min_score": 0.01, "dedup.near": False}
    source = drawing.write_table(tmp_path / "a.parquet", rows)
    first = pairloom.curate(source, out, regions=True, settings=settings, workers=1)

    assert phrases_by_id(first) == {"0": {"a boat"}, "1": {"a horse"}}
    assert problems(first) == []
    scores = Referring(out).scores(Oracle(first))
    assert [scores[name] for name in ("accuracy", "mean_iou", "phrases")] == pytest.approx([1, 1, 2])
    counts = first.report()["regions"]
    assert (counts["count"], counts["samples"], counts["unread_texts"]) == (len(first.regions()), 2, {"de": 1})
    assert "<b>a horse</b>" in Path(first.report_page).read_text()
    with tarfile.open(first.shards[0]) as tar:
        described = [json.load(tar.extractfile(name)) for name in tar.getnames() if name.endswith(".json")]
    in_tar = [region | {"sample": sample["key"]} for sample in described for region in sample["regions"]]
    assert in_tar == first.regions().to_pylist()

    before = encoded_images(out)
    more = drawing.write_table(tmp_path / "b.parquet", [row(0, "Ein Fenster", "de")])
    second = pairloom.curate(
        more, out, settings={"regions.categories": "Window", "regions.max_per_image": 1}, workers=1
    )
    assert len(second.regions()) == 3
    assert phrases_by_id(second)["2"] == {"Window"}
    assert before.items() < encoded_images(out).items()
    assert len(encoded_images(out)) == len(before) + 1
    # The first tar holds regions that this version has taken back.
    assert second.shards != first.shards

    Path(second.store.path(second.manifest.parts[0].regions.path)).write_bytes(b"cut")
    assert "tables/regions/" in problems(second)[0]


def test_published_regions_outlive_staging_until_their_texts_or_categories_change(tmp_path, detector):
    out, names = tmp_path / "dataset", tmp_path / "names.txt"
    settings = {"regions.model": detector, "regions.min_score": 0.01, "regions.categories": f"@{names}"}

    def curate(name, rows):
        source = drawing.write_table(tmp_path / name, rows) if rows else []
        dataset = pairloom.curate(source, out, regions=True, settings=settings | {"dedup.near": False}, workers=1)
        ids = dict(zip(*dataset.samples().select(["sample", "id"]).to_pydict().values(), strict=True))
        keys = {key for file in encoded_images(out) for key in dataset.store.read_table(str(file))["name"].to_pylist()}
        regions = [region for region in dataset.regions().to_pylist() if ids[region["sample"]] in "01"]
        pairloom.gc(out, keep=1, staging=True)
        return sorted(ids[key] for key in keys), sorted(regions, key=lambda region: region["sample"])

    names.write_text("window")
    detected, regions = curate("a.parquet", [row(0, "A boat", "en"), row(1, "Ein Boot", "de"), row(2, "A dog", "en")])
    assert detected == ["0", "1", "2"] and len({region["sample"] for region in regions}) == 2
    more = [row(0, "Ein Fenster", "de"), row(2, "A horse", "en"), row(3, "A boat", "en")]
    assert curate("b.parquet", more) == (["2", "3"], regions)
    names.write_text("garden")
    detected, regions = curate("", [])
    assert detected == ["0", "1", "2", "3"] and "window" not in {region["phrase"] for region in regions}


def test_mistakes_are_found_before_any_work(tmp_path, detector, reference):
    source = drawing.write_table(tmp_path / "a.parquet", drawing.rows([0]))
    for regions, settings, message in [
        (False, {"regions.categories": "dog"}, "add --regions"),
        (True, {"regions.model": reference}, "not OWL-ViT or OWLv2"),
        (True, {"regions.model": detector, "regions.categories": "names.txt"}, "write @names.txt"),
        (True, {"regions.model": detector, "regions.categories": "@missing"}, "cannot read"),
    ]:
        with pytest.raises(pairloom.UsageError, match=message):
            pairloom.curate(source, tmp_path / "dataset", regions=regions, settings=settings, workers=1)
    assert not (tmp_path / "dataset" / "staging").exists()
