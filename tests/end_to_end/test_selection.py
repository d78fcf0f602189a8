"""Selection as a user meets it: on a dataset with wrong captions, with one of their own runs as the reference."""

import json
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from tensorboardX.proto.event_pb2 import Event

import pairloom
from pairloom.cli.main import main
from pairloom.curation.core.store import Store
from pairloom.curation.selection.settings import SelectionSettings
from pairloom.trainer.config.settings import AugmentSettings
from pairloom.trainer.loop.local import train_locally
from pairloom.trainer.reports.ablation.trials import Trial, Trials
from pairloom.trainer.reports.ablation.verdict import interval, recommendation, summary
from pairloom.trainer.reports.selection import selection_in_words, selection_of
from pairloom.trainer.runs.logs import Log, summed_mixture
from pairloom.trainer.runs.run import create_run
from tests import drawing
from tests.trainer.small import small
from tests.upkeep import in_this_process  # noqa: F401

WRONG = range(0, 200, 2)


@pytest.fixture(scope="module")
def teacher(embedded, tmp_path_factory):
    """Knows the 200 clean pairs by heart."""
    plain = {"augment": AugmentSettings().model_dump(), "selection": {"policy": "uniform"}}
    settings = small(steps=400, batch_size=64, checkpoint_every=999, optimizer={"learning_rate": 3e-3}, **plain)
    return train_locally(embedded, str(tmp_path_factory.mktemp("teacher")), settings).url


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """Half of the images have another's texts. A quarter come from a second source, in German alone. Not embedded."""
    folder, rows = tmp_path_factory.mktemp("noisy"), drawing.rows(range(200))
    captions = [rows[(number + 74) % 200 if number in WRONG else number]["captions"] for number in range(200)]
    for number, row in enumerate(rows):
        row |= {"id": str(number), "captions": [captions[number][number >= 150]]}
    sources = (
        drawing.write_table(folder / "en.parquet", rows[:150]),
        drawing.write_table(folder / "de.parquet", rows[150:]),
    )
    return pairloom.curate(sources, folder / "dataset", settings={"dedup.near": False})


@pytest.fixture(scope="module")
def screened(noisy, teacher, tmp_path_factory):
    settings = small(steps=40, checkpoint_every=25, selection={"reference": teacher, "scorers": 2})
    return train_locally(noisy, str(tmp_path_factory.mktemp("screened")), settings)


def wrong_share(dataset, run):
    samples = dataset.samples().to_pylist()
    wrong = {sample["sample"] for sample in samples if int(sample["id"]) in WRONG}
    return np.mean([key in wrong for key in run.selections()["sample"].to_pylist()])


def test_a_live_reference_keeps_wrong_captions_out_of_a_dataset_without_a_cache(noisy, screened):
    assert not noisy.manifest.reference
    assert wrong_share(noisy, screened) < 0.15


def test_the_screen_alone_serves_data_that_repeats_and_the_student_is_not_asked(noisy, teacher, tmp_path):
    run = train_locally(noisy, str(tmp_path), small(steps=40, batch_size=32, selection={"reference": teacher}))
    assert run.metrics()["staleness"].null_count == run.selections()["student_loss"].null_count / 32 == 40
    assert "The student was not asked, because" in selection_in_words(selection_of(run))
    assert wrong_share(noisy, run) < 0.15


@pytest.mark.parametrize(("examples", "super_batch"), [(10**5, 400), (10**6, 400), (2 * 10**6, 200), (10**7, 100)])
def test_the_filtering_ratio_falls_as_the_data_repeats(examples, super_batch):
    assert SelectionSettings().fitted(10**6, examples).super_batch(100) == super_batch
    assert SelectionSettings(filter_ratio=0.8).fitted(10**6, examples).super_batch(100) == 500


def test_the_log_accounts_for_each_language_and_source(screened):
    by_source = summed_mixture(screened.mixture(), "lang", "source").to_pylist()
    assert [(row["lang"], Path(row["source"]).name) for row in by_source] == [
        ("de", "de.parquet"),
        ("en", "en.parquet"),
    ]
    metrics = screened.metrics()
    assert sum(row["chosen"] for row in by_source) == 40 * 16
    assert sum(row["offered"] for row in by_source) == pc.sum(metrics["offered"]).as_py()
    for row in by_source:
        assert row["chosen"] / 640 == pytest.approx(row["offered"] / pc.sum(metrics["offered"]).as_py(), abs=0.02)
        assert row["ruled_out"] / row["offered"] == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("policy", ["learnability", "static", "uniform"])
def test_the_mixture_holds_in_every_batch_where_each_sample_has_one_language(noisy, teacher, tmp_path, policy):
    selection = {"policy": policy, "reference": teacher, "languages": "en=0.25", "filter_ratio": 0.2, "image_size": 16}
    chosen = train_locally(noisy, str(tmp_path), small(steps=6, selection=selection)).selections()
    assert np.bincount(chosen.filter(pc.field("lang") == "en")["step"])[1:].tolist() == [4] * 6


def test_the_summary_of_train_says_that_the_student_was_asked(noisy, tmp_path, capsys):
    run = train_locally(noisy, str(tmp_path), small(steps=3, selection={"policy": "hard_learner"}))
    assert run.selections()["student_loss"].null_count == 0
    assert main(["train", noisy.url, "--out", run.url]) == 0
    assert "The student was asked in 3 of 3 steps." in capsys.readouterr().out


def test_explain_says_when_a_sample_was_trained_on(screened, capsys):
    last = screened.selections().to_pylist()[-1]
    assert main(["explain", screened.url, last["sample"], "--json"]) == 0
    training = json.loads(capsys.readouterr().out)["training"]
    assert training["last_step"] == 40
    assert training["selections"] == screened.selections().filter(pc.field("sample") == last["sample"]).to_pylist()
    assert main(["explain", screened.url, last["sample"]]) == 0
    assert f"{training['times']} times, last at step 40" in capsys.readouterr().out


def test_the_order_of_selections_does_not_depend_on_when_each_rank_wrote(screened, tmp_path):
    run, chosen = create_run(Store(tmp_path), screened.record), screened.selections().slice(0, 3 * 16)
    pairs = chosen.append_column("mark", pa.repeat(0, 48)).append_column("live_score", chosen["reference_score"])
    offered = pa.table({"lang": ["en"], "source": ["any"], "offered": [1], "ruled_out": [0]})
    for rank, flushed_steps in enumerate([(1, 3), (3,)]):
        log = Log(run.store, rank)
        for step in (1, 2, 3):
            log.add({"step": step}, pairs.slice(16 * (step - 1) + 8 * rank, 8), offered)
            if step in flushed_steps:
                log.flush().result()
    assert run.selections().select(["step", "sample", "score"]) == chosen.select(["step", "sample", "score"])


def test_tensorboard_gets_every_step(screened):
    losses = []
    for file in Path(screened.url).glob("tensorboard/*tfevents*"):
        records = file.read_bytes()
        while records:
            (length,) = struct.unpack_from("<Q", records)
            event, records = Event.FromString(records[12 : 12 + length]), records[16 + length :]
            losses += [(event.step, value.simple_value) for value in event.summary.value if value.tag == "loss"]
    np.testing.assert_allclose(sorted(losses), list(enumerate(screened.metrics()["loss"].to_pylist(), 1)), rtol=1e-6)


def test_ablate_compares_at_equal_steps_and_seconds_and_does_not_run_twice(embedded, tmp_path, monkeypatch):
    notes = embedded.store.names("runs")
    options = {"policies": ["learnability"], "seeds": 2, "settings": small(steps=8).model_dump()}
    ablation = pairloom.ablate(embedded, tmp_path, **options)
    assert [(policy, row["steps"]) for policy, row in ablation["equal_steps"].items()] == [
        ("uniform", 8),
        ("learnability", 8),
    ]
    assert ablation["held_out"] == 33 and ablation["reference"]["seconds"] > 0
    assert f"selection.policy={ablation['recommended']['policy']}" in (tmp_path / "ablation.html").read_text()
    assert (ablation["set"]["sizes"]["images"], ablation["set"]["chance"]) == (33, pytest.approx(16 / 3 / 33))
    assert embedded.store.names("runs") == notes, "a trial pins no version"
    monkeypatch.delattr(Trials, "_train")
    again = pairloom.ablate(embedded, tmp_path, **options)
    assert again["equal_seconds"] == ablation["equal_seconds"]
    assert again["trials"] == {"trained": 0, "scored_again": 0, "reused": ablation["trials"]["trained"]}


def trials(*scores):
    times = {"steps": 100, "examples": 800, "seconds": 12, "seconds_per_step": 0.1}
    about = {"chance": {1: 0.01}, "identity": "any", "sizes": {}}
    return [Trial(policy="any", seed=seed, recalls={1: score}, **times, **about) for seed, score in enumerate(scores)]


@pytest.mark.parametrize(
    ("scores", "policy", "because"),
    [
        ((0.15, 0.26, 0.35), "static", "above uniform"),
        ((0.4, 0.1, 0.3), "uniform", "may be chance"),
        ((0.1, 0.1, 0.1), "uniform", "no other policy"),
    ],
)
def test_a_policy_is_recommended_only_beyond_doubt(scores, policy, because):
    advice = recommendation(summary({"uniform": trials(0.1, 0.2, 0.3), "static": trials(*scores)}))
    assert advice["policy"] == policy and because in advice["because"]


def test_intervals_and_time_budgets():
    assert interval([1, 2, 3]) == pytest.approx({"mean": 2, "low": -0.484, "high": 4.484}, abs=1e-3)
    assert trials(0)[0].steps_within(7) == 50
