"""A very small SigLIP with random weights, saved by Transformers itself."""

import json
import shutil

import torch
from tokenizers import Tokenizer
from transformers import SiglipConfig, SiglipModel

from pairloom.trainer.model.initialization import fitted_tokenizer
from tests import drawing
from tests.detectors import save_detector


def save_reference(folder):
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


def write_model_cache(folder, reference):
    """A Hugging Face cache in which very small models have the default models' names."""
    snapshots, commit = [], "0" * 40
    for name in ("siglip2-base-patch16-224", "owlvit-base-patch32"):
        (model := folder / f"models--google--{name}").joinpath("refs").mkdir(parents=True)
        (model / "refs/main").write_text(commit)
        snapshots.append(model / "snapshots" / commit)
    shutil.copytree(reference, snapshots[0])
    # The released detector has its tokenizer in the older two files.
    Tokenizer.from_file(str(save_detector(snapshots[1]) / "tokenizer.json")).model.save(str(snapshots[1]))
    return str(folder)
