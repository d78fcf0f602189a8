import io
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoModel, AutoProcessor

from benchmarks.export import TEXTS, in_open_clip, in_pairloom, in_transformers, least_cosines
from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.curation.core.store import Store
from pairloom.curation.models.reference import pin_reference
from pairloom.curation.models.released import load_released
from pairloom.curation.models.siglip import Siglip
from pairloom.trainer.export.export import export
from pairloom.trainer.export.formats import open_clip_files
from pairloom.trainer.export.writing import write_files
from tests import drawing
from tests.curation.models.peers import as_naflex

IMAGES = [Image.open(io.BytesIO(drawing.jpeg(seed))).resize(size) for seed, size in enumerate([(90, 40), (33, 200)])]


def rebuilt(model, **changes):
    torch.manual_seed(0)
    return Siglip.untrained(replace(model.architecture, **changes), model.preprocessor)


KINDS = {
    "fixed": lambda model: model,
    "naflex": lambda model: as_naflex(model, 24),
    "narrow text": lambda model: rebuilt(model, text=replace(model.architecture.text, width=16)),
    "resnet": lambda model: rebuilt(model, backbone="test_resnet"),
}


@pytest.fixture(scope="module")
def sources(reference, tmp_path_factory):
    folders = {kind: tmp_path_factory.mktemp("source") for kind in KINDS}
    for kind, change in KINDS.items():
        write_files(Store(folders[kind]), open_clip_files(change(load_released(Path(reference)))))
    return {kind: str(folder) for kind, folder in folders.items()}


def run_example(text, **names):
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names)
    return names


@pytest.mark.parametrize(
    ("kind", "library"),
    [(kind, "open_clip") for kind in KINDS] + [(kind, "transformers") for kind in KINDS if kind != "resnet"],
)
def test_export_gives_our_embeddings_there_and_back_here(sources, tmp_path, kind, library):
    source = load_released(Path(sources[kind]))
    folder, ours = export(sources[kind], tmp_path, format=library), in_pairloom(sources[kind], IMAGES, TEXTS)
    arguments = folder, IMAGES, TEXTS
    naflex = source.preprocessor.naflex
    theirs = in_open_clip(*arguments, naflex) if library == "open_clip" else in_transformers(*arguments)
    assert min(least_cosines(ours, theirs)) > 0.9999

    back = load_released(tmp_path)
    assert (back.architecture, back.preprocessor.naflex) == (source.architecture, naflex)
    torch.testing.assert_close(back.weights, source.weights, rtol=0, atol=0)
    np.testing.assert_array_equal(back.preprocessor.tokens(TEXTS), source.preprocessor.tokens(TEXTS))
    assert len({file.stat().st_mode for file in Path(folder).iterdir()}) == 1

    pinned = pin_reference(folder, "float32", None)
    images, texts = in_pairloom(folder, IMAGES[:1], ["A dog", "A cat"])
    example = run_example((tmp_path / "README.md").read_text(), folder=folder, image=IMAGES[0])
    logits = torch.logit(example["probabilities"]).detach()
    np.testing.assert_allclose(logits, pinned.scale * images @ texts.T + pinned.bias, atol=0.02)


@pytest.mark.parametrize("kind", ["fixed", "naflex"])
def test_processor_needs_no_options_and_survives_being_saved_by_transformers(sources, tmp_path, kind):
    first, second = export(sources[kind], tmp_path / "first"), tmp_path / "second"
    AutoModel.from_pretrained(first).save_pretrained(second)
    AutoProcessor.from_pretrained(first).save_pretrained(second)
    expected = load_released(Path(first)).preprocessor
    for folder in (first, second):
        inputs = AutoProcessor.from_pretrained(folder)(text=TEXTS)
        assert dict(inputs) == {"input_ids": expected.tokens(TEXTS).tolist()}
    assert min(least_cosines(*(in_pairloom(str(folder), IMAGES, TEXTS) for folder in (first, second)))) > 0.99999


def test_documented_vision_language_model_takes_a_step(reference, tmp_path):
    page = (Path(__file__).parents[3] / "docs" / "export.md").read_text().partition("## In a vision-language model")[2]
    folder = export(reference, tmp_path)
    names = run_example(page, folder=folder, image=IMAGES[0])
    exported = AutoModel.from_pretrained(folder).vision_model.embeddings.patch_embedding.weight
    moved = (names["model"].model.vision_tower.get_input_embeddings().weight - exported).abs().max()
    assert names["loss"].isfinite()
    # One step of Adam moves a weight by about the learning rate; a random tower would be far away.
    assert 0 < moved < 2e-4


def test_only_an_earlier_export_is_replaced(sources, reference, tmp_path):
    export(sources["fixed"], tmp_path)
    export(sources["naflex"], tmp_path)
    assert load_released(tmp_path).preprocessor.naflex
    with pytest.raises(UsageError, match="the model itself"):
        export(tmp_path, tmp_path)
    with pytest.raises(UsageError, match="neither empty nor an earlier export"):
        export(reference, tmp_path, format="open_clip")
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(UsageError, match="neither empty nor an earlier export"):
        export(reference, tmp_path)
    assert (tmp_path / "README.md").read_text() == "mine"


def test_resnet_is_sent_to_open_clip(sources, tmp_path):
    with pytest.raises(UsageError, match="use --format open_clip"):
        export(sources["resnet"], tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_cut_file_is_named_as_damage(reference, tmp_path, name):
    folder = shutil.copytree(reference, tmp_path / "model")
    (folder / name).write_bytes((folder / name).read_bytes()[:100])
    with pytest.raises(PairloomError, match="damaged"):
        export(folder, tmp_path / "out")
