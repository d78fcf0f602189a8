"""Several datasets or sources, with weights."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

import pairloom
from pairloom.cli.main import main
from pairloom.curation.core.config import flattened
from tests import drawing
from tests.trainer.small import SMALL
from tests.upkeep import in_this_process  # noqa: F401

POLICIES = ["uniform", "static", "easy_reference", "learnability", "hard_learner"]


@pytest.fixture(scope="module")
def shop(tmp_path_factory, reference):
    """Of 120 samples, 40 are from a source in German alone."""
    folder, rows = tmp_path_factory.mktemp("shop"), drawing.rows(range(1000, 1120))
    german = [row | {"captions": row["captions"][1:]} for row in rows[80:]]
    sources = (
        drawing.write_table(folder / "both.parquet", rows[:80]),
        drawing.write_table(folder / "de.parquet", german),
    )
    settings = {"embed.model": reference, "dedup.near": False}
    return pairloom.curate(sources, folder / "shop", embed=True, settings=settings, workers=1)


def student(images, texts):
    return images.float().mean((2, 3)), images.float().std((2, 3)), 10, -5


def counts_by_step(datasets, selection, **options):
    """Of source files and of languages. Each image is checked against its key on the way."""
    rows = {row["sample"]: row for dataset in datasets for row in dataset.samples().to_pylist()}
    options = {"batch_size": 20, "steps": 12, "image_size": 8, "processes": 0, "student": student} | options
    for batch in pairloom.batches(datasets, settings={"selection": selection}, **options):
        pairs = [(rows[key], text) for key, text in zip(batch.samples, batch.texts, strict=True)]
        assert len(set(batch.samples)) == len(pairs)
        langs = Counter(next(its["lang"] for its in row["texts"] if its["text"] == text) for row, text in pairs)
        yield Counter(Path(row["source"]).name.partition("#")[0] for row, _ in pairs) | langs


@pytest.mark.parametrize("policy", POLICIES)
def test_weights_hold_in_every_batch_under_every_policy(embedded, shop, policy):
    for counts in counts_by_step([shop], {"policy": policy, "sources": "de.parquet=0.75"}):
        assert (counts["de.parquet"], counts["both.parquet"]) == (15, 5)
    for counts in counts_by_step([embedded, shop], {"policy": policy, "sources": "dataset=1,both.parquet=3"}):
        assert (counts["pairs.parquet"], counts["both.parquet"]) == (5, 15)


def test_languages_hold_beside_the_weights_and_datasets_without_one_go_by_size(embedded, shop):
    selection = {"policy": "static", "sources": "de.parquet=0.25", "languages": "en=0.5"}
    assert {(counts["both.parquet"], counts["en"]) for counts in counts_by_step([shop], selection)} == {(15, 10)}
    by_size = counts_by_step([embedded, shop], {"policy": "uniform"}, batch_size=16)
    assert {counts["pairs.parquet"] for counts in by_size} == {10}


@pytest.mark.parametrize(
    ("sources", "message"),
    [("fr.parquet=0.5", "names fr.parquet.*both.parquet"), ("de.parquet=1", "50 samples of de.parquet.*only 40")],
)
def test_a_weight_that_cannot_hold_is_refused_before_a_run_is_made(shop, tmp_path, sources, message):
    with pytest.raises(pairloom.UsageError, match=message):
        pairloom.train(shop, tmp_path / "run", settings={"batch_size": 50, "selection.sources": sources})
    assert not (tmp_path / "run").exists()


def test_a_run_pins_each_of_its_datasets_and_a_takedown_in_any_finds_it(embedded, shop, tmp_path, without_ray):
    first, second = (shutil.copytree(its.url, tmp_path / name) for name, its in (("web", embedded), ("shop", shop)))
    settings = flattened(SMALL) | {"steps": 3, "selection.sources": "web=1,shop=3"}
    words = ["train", first, second, "--out", tmp_path / "run", *(f"--set={k}={v}" for k, v in settings.items())]
    assert main(list(map(str, words))) == 0
    chosen = (run := pairloom.open_run(tmp_path / "run")).selections().to_pylist()
    theirs = [row for row in chosen if "pairs.parquet" not in row["source"]]
    assert len(theirs) == 36 and all(row["text"] for row in chosen)
    assert pairloom.explain(run, theirs[0]["sample"])["training"]["times"] >= 1
    with pytest.raises(pairloom.UsageError, match="this run trains on"):
        pairloom.train(first, run.url)

    shutil.rmtree(tmp_path / "run/checkpoints")
    pairloom.curate(drawing.write_table(tmp_path / "more.parquet", drawing.rows([300])), second, workers=1)
    assert pairloom.gc(second, keep=1)["versions_removed"] == []
    assert pairloom.train([first, second], run.url).selections().to_pylist() == chosen
    assert [use["run"] for use in pairloom.takedown(second, [theirs[0]["sample"]], workers=1)["runs"]] == [run.url]
