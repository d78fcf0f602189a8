"""Loads a released or exported model from its folder."""

from pathlib import Path

import safetensors.torch

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.models.configs import described
from pairloom.curation.models.locating import weight_files
from pairloom.curation.models.siglip import Siglip, Weights
from pairloom.curation.models.weight_names import from_transformers


def load_released(folder: Path) -> Siglip:
    architecture, preprocessor = described(folder)
    weights: Weights = {}
    try:
        for file in weight_files(folder):
            weights |= safetensors.torch.load_file(file)
        weights = {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in weights.items()}
        if "text.token_embedding.weight" not in weights:
            weights = from_transformers(weights, architecture)
    except (safetensors.SafetensorError, KeyError) as error:
        raise PairloomError(f"the weights in {folder} are damaged or incomplete: {error}") from None
    return Siglip(architecture, preprocessor, weights)
