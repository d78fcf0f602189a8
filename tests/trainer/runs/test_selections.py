"""The log of selections is small, and gives back what was trained on."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa

import pairloom
from pairloom.curation.dataset.schemas import TEXT
from pairloom.curation.selection.marks import text_marks
from pairloom.trainer.loop.local import train_locally
from pairloom.trainer.runs.checksums import checksummed_table
from pairloom.trainer.runs.selections import compact_parquet, stored_form
from tests import drawing
from tests.trainer.small import small
from tests.upkeep import in_this_process  # noqa: F401


def test_a_pair_with_all_its_scores_takes_under_16_bytes_though_no_key_repeats():
    rng, count = np.random.default_rng(0), 4096
    pairs = {
        "sample": [hashlib.sha256(bytes(row)).hexdigest()[:24] for row in range(count)],
        "mark": rng.integers(256, size=count, dtype=np.int32),
        "score": rng.normal(0, 3, count).astype(np.float32),
        "student_loss": rng.lognormal(0, 1, count).astype(np.float32),
        "live_score": pa.nulls(count, pa.float32()),
    }
    stored = pa.concat_tables(stored_form(step, pa.table(pairs).slice(128 * step, 128)) for step in range(32))
    assert len(checksummed_table(stored, compact_parquet)) < 16 * count
    np.testing.assert_allclose(stored["score"], pairs["score"], rtol=1 / 16)


def test_the_texts_of_a_sample_have_different_marks_which_later_texts_do_not_change():
    texts = [{"text": f"caption {number}"} for number in range(600)]
    marks = text_marks(pa.array([texts[:400], texts], pa.list_(TEXT))).tolist()
    assert len(set(marks[400:])) == 600 and marks[:400] == marks[400:800]


def test_texts_follow_the_dataset_through_a_move_a_takedown_and_gc(embedded, tmp_path, capsys):
    old = shutil.copytree(embedded.url, tmp_path / "old", ignore=shutil.ignore_patterns("runs"))
    run = train_locally(pairloom.open_dataset(old), str(tmp_path / "run"), small(steps=3))
    chosen = run.selections().to_pylist()
    texts = {(row["sample"], text["text"]): text for row in embedded.samples().to_pylist() for text in row["texts"]}
    for row in chosen:
        text = texts[row["sample"], row["text"]]
        assert (row["lang"], row["reference_score"]) == (text["lang"], text["score"])
    assert not any(chosen[0]["text"].encode() in file.read_bytes() for file in Path(run.url).glob("selections/*"))

    new = old.rename(tmp_path / "new")
    assert run.selections()["text"].null_count == 48 and "The texts are null" in capsys.readouterr().err
    assert run.selections(new).to_pylist() == chosen
    pairloom.train(new, run.url)
    assert pairloom.open_run(run.url).selections().to_pylist() == chosen

    pairloom.takedown(new, [chosen[0]["sample"]], workers=1)
    pairloom.curate(drawing.write_table(tmp_path / "more.parquet", drawing.rows([200])), new, workers=1)
    assert embedded.version in pairloom.gc(new, keep=1)["versions_removed"]
    left = [None if row["sample"] == chosen[0]["sample"] else row["text"] for row in chosen]
    assert run.selections()["text"].to_pylist() == left and "is gone, so the texts" in capsys.readouterr().err
