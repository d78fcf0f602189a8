"""Evaluation during training, and the comparison of the runs that come of it."""

import json

import pytest

import pairloom
from pairloom.cli.main import main
from pairloom.trainer.loop.local import train_locally
from tests import drawing
from tests.trainer.small import small

SCORE = "eval_retrieval_text_to_image_r5"
SHORT = {"steps": 5, "selection": {"policy": "uniform"}, "decoder": {"weight": 1}}


@pytest.fixture(scope="module")
def folder(embedded, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    pairs = drawing.write_table(folder / "pairs.parquet", drawing.rows(range(20)))
    (folder / "a.jpg").write_bytes(drawing.jpeg(0))
    (folder / "phrases.jsonl").write_text(json.dumps({"image": "a.jpg", "phrase": "boat", "box": [0, 0, 1, 1]}))
    watched = {"every": 2, "retrieval": str(pairs), "referring": str(folder / "phrases.jsonl")}
    train_locally(embedded, str(folder / "watched"), small(**SHORT, eval=watched))
    train_locally(embedded, str(folder / "<plain>"), small(**SHORT))
    return folder


def test_scores_are_logged_at_intervals_and_training_is_unchanged(folder):
    watched, plain = (pairloom.open_run(folder / name).metrics().to_pydict() for name in ("watched", "<plain>"))
    assert watched["loss"] == plain["loss"]
    assert [step for step, score in zip(watched["step"], watched[SCORE], strict=True) if score is not None] == [2, 4, 5]
    afterwards = pairloom.evaluate_retrieval(folder / "watched", folder / "pairs.parquet")
    assert watched[f"{SCORE}/de"][-1] == afterwards["de"]["text_to_image_r5"]
    assert watched[SCORE][-1] == pytest.approx(sum(each["text_to_image_r5"] for each in afterwards.values()) / 2)
    located = pairloom.evaluate_referring(folder / "watched", folder / "phrases.jsonl")
    assert watched["eval_referring_mean_iou"][-1] == located["mean_iou"]


def test_data_that_turns_out_unreadable_costs_no_training(embedded, tmp_path, capsys):
    pairs = drawing.write_table(tmp_path / "pairs.parquet", [{"image": b"broken", "text": "a boat"}])
    run = train_locally(embedded, str(tmp_path / "run"), small(**SHORT, eval={"retrieval": str(pairs)}))
    assert run.step == 5 and "Step 5 could not be evaluated" in capsys.readouterr().err


def test_runs_are_compared_on_one_page(folder, tmp_path, capsys):
    runs, page = [str(folder / "watched"), str(folder / "<plain>")], tmp_path / "new/page.html"
    assert main(["compare", *runs, "--out", str(page), "--json"]) == 0
    logged = json.loads(capsys.readouterr().out)
    assert SCORE not in logged["<plain>"]["scores"]
    assert logged["watched"]["examples"] == 80 and logged["watched"]["settings"]["eval.every"] == 2
    html = page.read_text()
    assert "<plain>" not in html and "&lt;plain&gt;" in html
    assert all(f'aria-label="retrieval text to image r5 by {axis}"' in html for axis in ("examples", "seconds"))
    now = pairloom.compare(runs, settings={"eval.retrieval": str(folder / "pairs.parquet")})
    assert now["<plain>"]["scores"][SCORE] == logged["watched"]["scores"][SCORE]
    about = now["<plain>"]["sets"]["retrieval"]
    assert about == logged["watched"]["sets"]["retrieval"] and about["identity"]
    assert (about["sizes"]["images"], about["sizes"]["texts"], about["chance"][SCORE]) == (20, 40, 0.25)
    fewer = drawing.write_table(
        tmp_path / "fewer.parquet", [{"image": drawing.jpeg(0), "text": "a boat", "lang": "en"}]
    )
    other = pairloom.compare(runs[:1], settings={"eval.retrieval": str(fewer)})["watched"]
    assert f"{SCORE}/de" not in other["scores"] and other["sets"]["retrieval"]["identity"] != about["identity"]


@pytest.mark.parametrize("words", [["--out", "run.json"], ["--set", "steps=3"], ["--set", "eval.zeroshot=nowhere"]])
def test_mistakes_in_a_comparison_exit_2(folder, words):
    assert main(["compare", str(folder / "watched"), *words]) == 2
