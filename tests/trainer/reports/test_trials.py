"""A trial is reused only while all that it read is the same."""

import shutil

import pytest

import pairloom
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.reader import Dataset
from pairloom.trainer.reports.ablation.trials import Trials
from tests.drawing import rows, write_table
from tests.trainer.small import small

SETTINGS = small(steps=2, selection={"policy": "uniform"})


def work(dataset, folder, settings=SETTINGS):
    trials = Trials(dataset, Store(folder / "out"), str(folder / "val.parquet"))
    trial = trials.result(settings)
    return next(kind for kind, count in trials.work.items() if count), trial


def test_other_validation_data_is_scored_without_training_while_the_model_is_there(embedded, tmp_path):
    write_table(tmp_path / "val.parquet", rows(range(20)))
    done, first = work(embedded, tmp_path)
    assert (done, first.sizes["images"], first.chance[1]) == ("trained", 20, pytest.approx(1 / 20))
    write_table(tmp_path / "val.parquet", rows(range(20))[::-1])
    assert work(embedded, tmp_path) == ("reused", first)

    running = Trials(embedded, Store(tmp_path / "out"), str(tmp_path / "val.parquet"))
    source = write_table(tmp_path / "val.parquet", rows(range(30, 45)))
    done, second = work(embedded, tmp_path)
    assert (done, second.sizes["images"], second.seconds) == ("scored_again", 15, first.seconds)
    (model,) = tmp_path.glob("out/trials/*/model")
    languages = pairloom.evaluate_retrieval(model, source).values()
    assert second.recalls[5] == pytest.approx(
        sum(at["image_to_text_r5"] + at["text_to_image_r5"] for at in languages) / 4
    )
    with pytest.raises(pairloom.PairloomError, match="changed during the trials"):
        running.result(SETTINGS.changed({"seed": 1}))

    shutil.rmtree(model / "checkpoints")
    write_table(tmp_path / "val.parquet", rows(range(12)))
    assert work(embedded, tmp_path)[0] == "trained"


def test_nothing_is_reused_after_the_version_a_setting_or_a_model_changed(embedded, reference, tmp_path):
    write_table(tmp_path / "val.parquet", rows(range(12)))
    model = shutil.copytree(reference, tmp_path / "reference")
    settings = SETTINGS.changed({"selection.policy": "static", "selection.reference": str(model)})
    assert [work(embedded, tmp_path, settings)[0] for _ in range(2)] == ["trained", "reused"]
    assert work(embedded, tmp_path, settings.changed({"optimizer.learning_rate": 0.02}))[0] == "trained"
    assert (
        work(Dataset(embedded.store, embedded.manifest.model_copy(update={"version": 9})), tmp_path, settings)[0]
        == "trained"
    )
    weights = bytearray((model / "model.safetensors").read_bytes())
    weights[-4] ^= 1
    (model / "model.safetensors").write_bytes(weights)
    assert work(embedded, tmp_path, settings)[0] == "trained"
