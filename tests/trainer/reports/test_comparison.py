"""Only scores of the same set are compared."""

import json
import re
from pathlib import Path

import pyarrow as pa
import pytest

import pairloom
from pairloom.cli.main import main
from pairloom.curation.core.store import Store
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.reports.charts import curves_of
from pairloom.trainer.runs.checksums import checksummed_table
from pairloom.trainer.runs.run import RunRecord, create_run
from pairloom.trainer.runs.scores import Evaluation
from pairloom.trainer.runs.tensorboard import event_file

TOP1 = "eval_zeroshot_top1"


def scored(identity, top1, **more):
    scores = {"top1": top1} | more
    return Evaluation("zeroshot", identity, scores, dict.fromkeys(scores, 0.25), {"images": 40}).as_metrics()


def write_run(name, *steps):
    record = RunRecord(dataset="d", dataset_version=1, dataset_digest="", recipe="tiny", settings=TrainSettings())
    run = create_run(Store(name), record)
    for step, metrics in enumerate(steps, 1):
        row = {"step": step, "loss": 1 / step, "examples": step, "seconds": float(step)} | metrics
        run.store.write(f"metrics/{step:09}-0000.parquet", checksummed_table(pa.Table.from_pylist([row])))
    return run


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_best_is_marked_within_a_set_and_never_for_an_unknown_one(capsys):
    runs = {"low": scored("aa", 0.3), "high": scored("aa", 0.4), "easy": scored("bb", 0.9)}
    for name, metrics in (runs := runs | {"old": {TOP1: 0.95}, "older": {TOP1: 0.5}}).items():
        write_run(name, metrics)
    assert main(["compare", *runs, "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert {name: run["best"] for name, run in summary.items() if run["best"]} == {"high": [TOP1]}
    assert summary["easy"]["sets"]["zeroshot"] == {
        "identity": "bb",
        "step": 1,
        "sizes": {"images": 40},
        "chance": {TOP1: 0.25},
    }
    assert summary["old"]["scores"][TOP1] == 0.95 and summary["old"]["settings"] == {}

    assert main(["compare", *runs]) == 0
    text, page = capsys.readouterr().out, Path("comparison.html").read_text()
    cells = [line.split()[2:] for line in text.splitlines() if "zeroshot top1" in line]
    assert cells == [["0.300", "*0.400", "0.250"], ["0.900", "0.250"], ["0.950"], ["0.500"]]
    assert re.findall(r'best">([\d.]+)', page) == ["0.400"]
    for words in ("set of easy differs from that of low, high", "set of old is unknown", "set aa (images: 40)"):
        assert words in text and words in page


def test_nothing_joins_or_mixes_scores_across_a_change_of_set():
    steps = [{TOP1: 0.1}, {TOP1: 0.2}, *(scored("aa", at, **{"top1/de": at}) for at in (0.3, 0.4))]
    run = write_run("run", *steps, scored("bb", 0.8), scored("bb", 0.9), {})
    summary = pairloom.compare(["run"], "page.html")["run"]
    assert summary["scores"].keys() == {"loss", TOP1} and summary["sets"]["zeroshot"]["identity"] == "bb"
    assert summary["notes"] == [
        "The zeroshot scores of run are from step 6 of its 7.",
        "The zeroshot set of run changed during the run: unknown set, set aa, set bb.",
    ]
    lines = re.findall(r'<polyline points="(.*?)"', Path("page.html").read_text())
    assert [len(line.split()) for line in lines] == [2] * 6 + [7] * 2

    curves = {name: list(filter(None, values)) for name, values in curves_of(run.metrics()).items() if "top1" in name}
    assert curves == {
        TOP1: [0.8, 0.9],
        f"{TOP1}, earlier unknown set": [0.1, 0.2],
        f"{TOP1}, earlier set aa": [0.3, 0.4],
        f"{TOP1}/de": [0.3, 0.4],
    }
    events = event_file(run.metrics().to_pylist())
    assert [events.count(f"{TOP1}/set_{identity}".encode()) for identity in ("aa", "bb")] == [2, 2]


def test_a_run_that_has_logged_nothing_is_compared_too():
    write_run("new"), write_run("run", {}, {})
    assert main(["compare", "new", "run"]) == 0 and pairloom.compare(["new"], "page.html")["new"]["scores"] == {}
