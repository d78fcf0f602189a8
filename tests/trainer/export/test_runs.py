import json
import shutil

import numpy as np
import pytest

import pairloom
from benchmarks.export import TEXTS, in_pairloom, in_transformers, least_cosines
from pairloom.cli.main import main
from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.trainer.export.export import as_reference
from pairloom.trainer.loop.local import train_locally
from pairloom.trainer.model.loading import load_model
from tests import drawing
from tests.trainer.small import small
from tests.upkeep import in_this_process  # noqa: F401


@pytest.fixture(scope="module")
def run(embedded, tmp_path_factory):
    changes = {"steps": 8, "checkpoint_every": 6, "resolution": {"naflex_lengths": [9, 20], "start": 0.5}}
    return train_locally(embedded, str(tmp_path_factory.mktemp("run")), small(**changes))


def test_trained_naflex_run_gives_our_embeddings_in_transformers(run, embedded, tmp_path, capsys):
    assert main(["export", run.url, "--to", str(tmp_path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["folder"] == str(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["architectures"] == ["Siglip2Model"]
    images = [drawing.picture(0, (200, 50)), drawing.picture(1, (40, 90))]
    ours, theirs = in_pairloom(run.url, images, TEXTS), in_transformers(str(tmp_path), images, TEXTS)
    assert min(least_cosines(ours, theirs)) > 0.9999
    card = (tmp_path / "README.md").read_text()
    assert all(fact in card for fact in (f"`dataset`, version {embedded.version}", "| `tiny` |", "step 8 of 8"))
    assert embedded.url not in card


def test_card_names_the_checkpoint_that_could_be_read(run, tmp_path):
    copy = shutil.copytree(run.url, tmp_path / "run")
    (copy / "checkpoints" / "000000008" / "model.safetensors").write_bytes(b"cut")
    pairloom.export(pairloom.open_run(copy), tmp_path / "model")
    assert "step 6 of 8" in (tmp_path / "model" / "README.md").read_text()


def test_run_serves_as_the_reference_of_a_dataset(run, tmp_path):
    source = drawing.write_table(tmp_path / "pairs.parquet", drawing.rows(range(1)))
    settings = {"embed.model": run.url, "embed.precision": "float32", "dedup.near": False}
    dataset = pairloom.curate(source, tmp_path / "dataset", embed=True, settings=settings, workers=1)
    assert dataset.manifest.reference.model == as_reference(run.url) == f"{run.url}/exports/000000008"
    stored = dataset.jpegs(dataset.store.read_table(dataset.manifest.parts[0].samples.path))
    plain = Encoder(load_model(run.url), Device("cpu"), "float32").jpegs(stored)
    np.testing.assert_allclose(dataset.embeddings()["image_embedding"].to_pylist(), plain, atol=2e-3)
