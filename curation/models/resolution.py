"""Turns a model into one of another resolution or patch size, or into a NaFlex one."""

from dataclasses import replace

import torch

from pairloom.curation.core.errors import UsageError
from pairloom.curation.models.architecture import Architecture
from pairloom.curation.models.naflex import NaFlex
from pairloom.curation.models.siglip import Siglip
from pairloom.curation.models.vision import square_positions


def check_side(image_size: int, patch_size: int) -> None:
    if image_size % patch_size:
        raise UsageError(f"an image size of {image_size} is not a multiple of the patch size, {patch_size}")


def at_resolution(model: Siglip, image_size: int, patch_size: int | None = None) -> Siglip:
    """A fixed-resolution model, which shares every tensor that keeps its shape."""
    old = model.architecture
    new = replace(old, image_size=image_size, patch_size=patch_size or old.patch_size)
    check_side(new.image_size, new.patch_size)
    preprocessor = replace(model.preprocessor, image_size=image_size, naflex=None)
    return Siglip(new, preprocessor, resized_weights(model.weights, old, new))


def as_naflex(model: Siglip, length: int | None = None) -> Siglip:
    """The same towers, fed with images of their own aspect. `length` is by default that of the position grid."""
    shape = model.architecture
    if shape.backbone:
        raise UsageError(f"NaFlex needs an image transformer, and this model has a {shape.backbone}")
    naflex = NaFlex(patch_size=shape.patch_size, length=length or shape.patches)
    return replace(model, preprocessor=replace(model.preprocessor, naflex=naflex))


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
