import json
from pathlib import Path

import pytest

import pairloom
from tests import drawing


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """A very small SigLIP with random weights, saved by Transformers itself."""
    import torch
    from transformers import SiglipConfig, SiglipModel

    from pairloom.trainer.students import fitted_tokenizer

    folder = tmp_path_factory.mktemp("reference")
    tokenizer = fitted_tokenizer(map(drawing.caption, range(50)), 300)
    tokenizer.save(str(folder / "tokenizer.json"))
    tower = {"hidden_size": 32, "intermediate_size": 72, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = {"vocab_size": 300, "max_position_embeddings": 40, "bos_token_id": None, "eos_token_id": 1}
    torch.manual_seed(0)
    model = SiglipModel(
        SiglipConfig(text_config=tower | text, vision_config=tower | {"image_size": 32, "patch_size": 8})
    )
    with torch.no_grad():
        # Transformers starts biases at 0 and norms at 1, which would hide a swapped pair of them.
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
        model.logit_scale.fill_(2.5)
        model.logit_bias.fill_(-4.0)
    model.save_pretrained(folder)
    (folder / "tokenizer_config.json").write_text(json.dumps({"pad_token": "<pad>"}))
    (folder / "preprocessor_config.json").write_text(json.dumps({"resample": 2, "size": {"height": 32, "width": 32}}))
    return str(folder)


@pytest.fixture(scope="session")
def embedded(tmp_path_factory, reference):
    """200 samples with an English and a German text each, in several shards. Not to be changed."""
    folder = tmp_path_factory.mktemp("embedded")
    source = drawing.write_table(folder / "pairs.parquet", drawing.rows(range(200)))
    settings = {"embed.model": reference, "publish.shard_samples": 50, "dedup.near": False}
    return pairloom.curate(source, folder / "dataset", embed=True, settings=settings)


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data is not beside this checkout")
    return folder
