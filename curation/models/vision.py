"""The image tower's forward pass, for squares of any side and for NaFlex inputs.

One set of weights serves all of them. timm's own NaFlex tower reads each grid's shape back from the device, which
would make XLA compile at every step; here no shape depends on a value.

N: images. S: patches. K: kept patches. P: values in a patch. G: learned positions. D: width.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from pairloom.curation.models.architecture import Architecture
from pairloom.curation.models.siglip import scaled_images

# The values of the patches, their positions, and which of them are no padding.
_Cut = tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]


class Patches(NamedTuple):
    tokens: torch.Tensor
    """Shape (N, S, D), in row order."""
    valid: torch.Tensor | None
    """Shape (N, S), false for padding. None if there is none."""

    @property
    def attention_mask(self) -> torch.Tensor | None:
        return _attention_mask(self.valid)


class Stem(NamedTuple):
    """The weights that come before the blocks."""

    kernel: torch.Tensor
    """Shape (D, 3, side, side)."""
    bias: torch.Tensor
    positions_1GD: torch.Tensor

    def tokens(self, pixels: torch.Tensor) -> Patches:
        values_NSP, positions, valid_NS = self.cut(pixels)
        return Patches(self.projected(values_NSP) + positions, valid_NS)

    def cut(self, pixels: torch.Tensor) -> _Cut:
        return (_naflex_patches if pixels.dim() == 3 else _square_patches)(self, pixels)

    def projected(self, values_NSP: torch.Tensor) -> torch.Tensor:
        kernel_DP = self.kernel.permute(0, 2, 3, 1).flatten(1)
        return nn.functional.linear(values_NSP.float() / 127.5 - 1, kernel_DP, self.bias)


def has_patches(visual: Any) -> bool:
    """False for a backbone of another family, whose classifier is the projection to embeddings."""
    return not visual.trunk.num_classes


def image_features(visual: Any, pixels: torch.Tensor, kept: torch.Tensor | None = None) -> torch.Tensor:
    """`pixels` run from 0 to 255, in the preprocessor's layout. The result is not of unit length."""
    if not has_patches(visual):
        return visual(scaled_images(pixels))
    return pooled(visual, patch_tokens(visual, pixels, kept=kept))


def patch_tokens(
    visual: Any,
    pixels: torch.Tensor,
    *,
    kept: torch.Tensor | None = None,
    masked: torch.Tensor | None = None,
    mask_token: torch.Tensor | None = None,
) -> Patches:
    """The tower's output before pooling.

    It sees only the patches whose indices are in `kept`, and `mask_token` in place of those where `masked` is true.
    """
    trunk = visual.trunk
    stem = Stem(trunk.patch_embed.proj.weight, trunk.patch_embed.proj.bias, trunk.pos_embed)
    values_NSP, positions, valid_NS = stem.cut(pixels)
    if kept is not None:
        values_NSP, positions = _picked(values_NSP, kept), _picked(positions, kept)
        valid_NS, masked = (None if flags is None else flags.gather(1, kept) for flags in (valid_NS, masked))
    tokens_NSD = stem.projected(values_NSP)
    if masked is not None and mask_token is not None:
        tokens_NSD = torch.where(masked[..., None], mask_token, tokens_NSD)
    tokens_NSD = tokens_NSD + positions
    mask = _attention_mask(valid_NS)
    for block in trunk.blocks:
        if trunk.grad_checkpointing and torch.is_grad_enabled():
            tokens_NSD = checkpoint(block, tokens_NSD, mask, use_reentrant=False, preserve_rng_state=False)
        else:
            tokens_NSD = block(tokens_NSD, mask)
    return Patches(trunk.norm(tokens_NSD), valid_NS)


def pooled(visual: Any, patches: Patches) -> torch.Tensor:
    return visual.trunk.attn_pool(patches.tokens, patches.attention_mask)


def patch_count(architecture: Architecture, pixels_shape: Sequence[int]) -> int:
    """S for a batch of this shape, padding included."""
    if len(pixels_shape) == 3:
        return pixels_shape[1] - 1
    return (pixels_shape[1] // architecture.patch_size) * (pixels_shape[2] // architecture.patch_size)


def grids(pixels: torch.Tensor) -> torch.Tensor:
    """The rows and columns of patches of each NaFlex image, as `NaFlex.packed` wrote them."""
    digits = pixels[:, -1, :4].int()
    return digits[:, ::2] * 256 + digits[:, 1::2]


def square_positions(positions_1GD: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    if rows == columns and rows * columns == positions_1GD.shape[1]:
        return positions_1GD
    return _positions(positions_1GD, torch.tensor([[rows, columns]]).to(positions_1GD.device), rows * columns)


def _square_patches(stem: Stem, pixels: torch.Tensor) -> _Cut:
    side = stem.kernel.shape[2]
    rows, columns = pixels.shape[1] // side, pixels.shape[2] // side
    values = pixels[:, : rows * side, : columns * side].reshape(-1, rows, side, columns, side * 3).transpose(2, 3)
    return values.reshape(len(pixels), rows * columns, -1), square_positions(stem.positions_1GD, rows, columns), None


def _naflex_patches(stem: Stem, pixels: torch.Tensor) -> _Cut:
    grids_N2, length = grids(pixels), pixels.shape[1] - 1
    valid_NS = torch.arange(length, device=pixels.device) < grids_N2[:, :1] * grids_N2[:, 1:]
    return pixels[:, :-1], _positions(stem.positions_1GD, grids_N2, length), valid_NS


def _picked(rows: torch.Tensor, kept_NK: torch.Tensor) -> torch.Tensor:
    """From each image's own rows, or from rows that all images share."""
    if len(rows) == 1:
        return nn.functional.embedding(kept_NK, rows[0])
    if rows.device.type != "cpu":
        return rows.gather(1, kept_NK[..., None].expand(-1, -1, rows.shape[2]))
    # The CPU's gather copies value by value, and this whole rows.
    starts_N1 = torch.arange(len(rows))[:, None] * rows.shape[1]
    return rows.flatten(0, 1).index_select(0, (kept_NK + starts_N1).flatten()).unflatten(0, kept_NK.shape)


def _positions(positions_1GD: torch.Tensor, grids_N2: torch.Tensor, length: int) -> torch.Tensor:
    """The learned grid resized to each image's, bilinear and antialiased, written as a product of static shape."""
    side, (rows, columns) = math.isqrt(positions_1GD.shape[1]), grids_N2.split(1, 1)
    # Padding repeats the last patch's position.
    index_NS = torch.minimum(torch.arange(length, device=grids_N2.device), rows * columns - 1)
    down, across = _taps(index_NS // columns, rows, side), _taps(index_NS % columns, columns, side)
    # Positions in float32 keep the whole residual stream in it.
    with torch.autocast(positions_1GD.device.type, enabled=False):
        return (down[..., :, None] * across[..., None, :]).flatten(2) @ positions_1GD[0]


def _taps(index_NS: torch.Tensor, size_N1: torch.Tensor, side: int) -> torch.Tensor:
    """How much each of `side` learned places adds to place `index` of `size`: a triangle, wider when shrinking."""
    step = side / size_N1[..., None]
    distance = torch.arange(side, device=index_NS.device) + 0.5 - (index_NS[..., None] + 0.5) * step
    weights = (1 - distance.abs() / step.clamp(min=1)).clamp(min=0)
    return weights / weights.sum(-1, keepdim=True)


def _attention_mask(valid_NS: torch.Tensor | None) -> torch.Tensor | None:
    return None if valid_NS is None else valid_NS[:, None, None, :]
