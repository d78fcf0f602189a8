"""Fits a model's weights to another resolution or patch size."""

import torch

from pairloom.curation.models.architecture import Architecture
from pairloom.curation.models.vision import square_positions


def resized_weights(weights: dict[str, torch.Tensor], old: Architecture, new: Architecture) -> dict[str, torch.Tensor]:
    """For the weights of a model, or of anything that holds an image tower."""

    def resized(name: str, tensor: torch.Tensor) -> torch.Tensor:
        if name.endswith("trunk.pos_embed"):
            return square_positions(tensor, new.grid, new.grid)
        if name.endswith("trunk.patch_embed.proj.weight") and new.patch_size != old.patch_size:
            from timm.layers import resample_patch_embed

            # PI-resize: the new kernel gives a resized patch the response that the old one gave the original.
            return resample_patch_embed(tensor, [new.patch_size] * 2, interpolation="bilinear")
        return tensor

    return weights if old.backbone else {name: resized(name, tensor) for name, tensor in weights.items()}
