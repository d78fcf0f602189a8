"""Random changes to a batch, without which a small dataset is soon learned by heart.

They are drawn in NumPy from the seed and the step, for the whole batch, so that neither the device nor the number of
ranks changes them.
"""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import nn

from pairloom.trainer.settings import TrainSettings


class Inputs(NamedTuple):
    pixels: np.ndarray
    tokens: np.ndarray
    patches: np.ndarray | None = None
    """For each image, the patches that the tower sees; None for all."""

    def rows(self, start: int, stop: int) -> "Inputs":
        return Inputs(
            self.pixels[start:stop], self.tokens[start:stop], None if self.patches is None else self.patches[start:stop]
        )


class KeptPatches(nn.Module):
    """Stands in for timm's patch dropout, which would draw on the device."""

    kept: torch.Tensor | None = None

    def forward(self, patches: torch.Tensor) -> torch.Tensor:
        if self.kept is None:
            return patches
        return patches.gather(1, self.kept[..., None].expand(-1, -1, patches.shape[-1]))


def augmented(inputs: Inputs, patch_count: int, pad_id: int, settings: TrainSettings, step: int, rank: int) -> Inputs:
    (pixels, tokens, patches), augment = inputs, settings.augment
    rng = np.random.default_rng([settings.seed, step])

    def draws(count: int) -> np.ndarray:
        return np.split(rng.random((settings.batch_size, count), np.float32), settings.workers)[rank]

    if augment.crop < 1 or augment.flip:
        pixels = _cropped(pixels, 1 - (1 - augment.crop) * draws(2), draws(2), augment.flip & (draws(1)[:, 0] < 0.5))
    if augment.tone:
        contrast, brightness = (augment.tone * (2 * draws(2) - 1)).T[..., None]
        curves = (
            ((np.arange(256) - 128) * (1 + contrast) + 128 * (1 + brightness)).clip(0, 255).round().astype(np.uint8)
        )
        pixels = np.stack([cv2.LUT(image, curve) for image, curve in zip(pixels, curves, strict=True)])
    if augment.drop_tokens:
        tokens = np.where(draws(tokens.shape[1]) < augment.drop_tokens, pad_id, tokens)
    if augment.drop_patches:
        patches = draws(patch_count).argsort(1, kind="stable")[
            :, : max(1, round((1 - augment.drop_patches) * patch_count))
        ]
    return Inputs(pixels, tokens, patches)


def _cropped(pixels: np.ndarray, shares: np.ndarray, places: np.ndarray, mirrored: np.ndarray) -> np.ndarray:
    """A window of each image, with these shares of its width and height, stretched to the full size."""
    side, result = pixels.shape[1], np.empty_like(pixels)
    corners = (1 - shares) * places * (side - 1)
    for image, out, (wide, tall), (x, y), mirror in zip(pixels, result, shares, corners, mirrored, strict=True):
        across = [-wide, 0, x + wide * (side - 1)] if mirror else [wide, 0, x]
        to_source = np.array([across, [0, tall, y]], np.float32)
        cv2.warpAffine(
            image, to_source, (side, side), out, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
        )
    return result
