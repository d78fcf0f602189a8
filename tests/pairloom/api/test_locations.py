"""A `Dataset` or a `Run` stands wherever a location does."""

import numpy as np
import pytest

import pairloom
from tests import drawing
from tests.upkeep import in_this_process  # noqa: F401


def test_a_dataset_stands_for_its_version(tmp_path):
    first = pairloom.curate(drawing.write_table(tmp_path / "a.parquet", drawing.rows(range(3))), tmp_path / "dataset")
    second = pairloom.curate(drawing.write_table(tmp_path / "b.parquet", drawing.rows(range(3, 5))), first)
    assert [pairloom.verify(first).version, pairloom.verify(first, 2).version] == [1, 2]
    assert len(pairloom.open_dataset(first)) == 3 and pairloom.doubtful_pairs(first) == []
    assert len(pairloom.curate(second, tmp_path / "copy")) == 5
    with pytest.raises(pairloom.UsageError, match="newest version"):
        pairloom.curate(first, tmp_path / "other")
    key = first.samples()["sample"][0].as_py()
    assert pairloom.explain(first, key)["version"] == 1
    assert pairloom.takedown(second, key)["samples"] == [key]
    assert len(pairloom.compact(second)) == 4 and pairloom.gc(second, keep=1)["versions_removed"]


def test_a_run_stands_for_its_model(embedded, without_ray, tmp_path):
    run = pairloom.train(embedded, tmp_path / "run", settings={"steps": 2, "batch_size": 8})
    assert pairloom.open_run(run).step == pairloom.train(embedded, run).step == 2
    assert pairloom.evaluate_retrieval(run, embedded) == pairloom.evaluate_retrieval(run.url, embedded.url)
    assert pairloom.compare([run]) == pairloom.compare([run.url])
    assert pairloom.export(run, tmp_path / "model") == str(tmp_path / "model")


def test_embeddings_give_the_scores_of_the_texts(embedded):
    rows = zip(embedded.embeddings().to_pylist(), embedded.samples()["texts"].to_pylist(), strict=True)
    for row, texts in rows:
        scores = np.array(row["text_embeddings"]) @ row["image_embedding"]
        np.testing.assert_allclose(scores, [text["score"] for text in texts], atol=1e-4)
