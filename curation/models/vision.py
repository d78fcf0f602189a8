"""The image tower, for squares of any side and for NaFlex inputs.

One set of weights serves all of them. timm's own NaFlex tower reads each grid's shape back from the device, which
would make XLA compile at every step; here no shape depends on a value.

N: images. S: patches. K: kept patches. P: values in a patch. G: learned positions. D: width.
"""

import math
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from pairloom.curation.models.architecture import Architecture, Tower
from pairloom.curation.models.attention import attention_of_one
from pairloom.curation.models.layers import Block, layer_norm, mlp_layers

_NAMES = ("norm1", "attn.qkv", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2")


class Patches(NamedTuple):
    tokens: torch.Tensor
    """Shape (N, S, D), in row order."""
    valid: torch.Tensor | None
    """Shape (N, S), false for padding. None if there is none."""

    @property
    def attention_mask(self) -> torch.Tensor | None:
        return None if self.valid is None else self.valid[:, None, None, :]


class ImageTower(nn.Module):
    """`pixels` run from 0 to 255, in the preprocessor's layout. No result is of unit length."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        shape, side, width = architecture.vision, architecture.patch_size, architecture.vision.width
        self.trunk: Any = nn.Module()
        self.trunk.pos_embed = nn.Parameter(torch.empty(1, architecture.patches, width))
        self.trunk.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width, side, side)})
        self.trunk.blocks = nn.ModuleList(Block(shape, _NAMES, nn.Linear(width, 3 * width)) for _ in range(shape.depth))
        self.trunk.norm, self.trunk.attn_pool = layer_norm(width), _AttentionPool(shape)

    @property
    def blocks(self) -> Any:
        return self.trunk.blocks

    def initialize(self) -> None:
        """As timm starts a vision transformer."""
        nn.init.normal_(self.trunk.pos_embed, std=0.02)
        query = nn.init.trunc_normal_(self.trunk.attn_pool.latent)
        query.data *= query.shape[2] ** -0.5
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)

    def forward(self, pixels: torch.Tensor, kept: torch.Tensor | None = None) -> torch.Tensor:
        return self.pooled(self.patches(pixels, kept))

    def patches(
        self,
        pixels: torch.Tensor,
        kept: torch.Tensor | None = None,
        masked: torch.Tensor | None = None,
        mask_token: torch.Tensor | None = None,
    ) -> Patches:
        """The output before pooling.

        It sees only the patches whose indices are in `kept`, and `mask_token` in place of those that are `masked`.
        """
        stem = self.trunk.patch_embed.proj
        values_NSP, positions, valid_NS = _cut(pixels, stem.weight.shape[2], self.trunk.pos_embed)
        if kept is not None:
            values_NSP, positions = _picked(values_NSP, kept), _picked(positions, kept)
            valid_NS, masked = (None if flags is None else flags.gather(1, kept) for flags in (valid_NS, masked))
        tokens_NSD = nn.functional.linear(_scaled(values_NSP), stem.weight.permute(0, 2, 3, 1).flatten(1), stem.bias)
        if masked is not None and mask_token is not None:
            tokens_NSD = torch.where(masked[..., None], mask_token, tokens_NSD)
        tokens_NSD, mask = tokens_NSD + positions, Patches(tokens_NSD, valid_NS).attention_mask
        for block in self.blocks:
            tokens_NSD = block(tokens_NSD, mask)
        return Patches(self.trunk.norm(tokens_NSD), valid_NS)

    def pooled(self, patches: Patches) -> torch.Tensor:
        return self.trunk.attn_pool(patches.tokens, patches.attention_mask)


class _AttentionPool(nn.Module):
    """One learned query looks at all patches."""

    def __init__(self, shape: Tower) -> None:
        super().__init__()
        self.heads, self.latent = shape.heads, nn.Parameter(torch.empty(1, 1, shape.width))
        self.q, self.kv, self.proj = (nn.Linear(shape.width, count * shape.width) for count in (1, 2, 1))
        self.norm, up, down = mlp_layers(shape)
        self.mlp = nn.Sequential(OrderedDict(fc1=up, fc2=down))

    def forward(self, tokens_NSD: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        mixed_ND = attention_of_one(self.q(self.latent[0]), tokens_NSD, self.kv.weight, self.kv.bias, self.heads, mask)
        pooled_ND = self.proj(mixed_ND).float()
        return pooled_ND + self.mlp(self.norm(pooled_ND))


class BackboneTower(nn.Module):
    """An image tower of another family, as timm wrote it. Its classifier is the projection to embeddings."""

    def __init__(self, name: str, width: int) -> None:
        import timm

        super().__init__()
        self.trunk = timm.create_model(name, num_classes=width, global_pool="avg")

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.trunk(_scaled(pixels.permute(0, 3, 1, 2)))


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


def _scaled(pixels: torch.Tensor) -> torch.Tensor:
    return pixels.float() / 127.5 - 1


def _cut(
    pixels: torch.Tensor, side: int, positions_1GD: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
    """The values of the patches, their positions, and which of them are no padding."""
    if pixels.dim() == 3:
        grids_N2, length = grids(pixels), pixels.shape[1] - 1
        valid_NS = torch.arange(length, device=pixels.device) < grids_N2[:, :1] * grids_N2[:, 1:]
        return pixels[:, :-1], _positions(positions_1GD, grids_N2, length), valid_NS
    rows, columns = pixels.shape[1] // side, pixels.shape[2] // side
    values = pixels[:, : rows * side, : columns * side].reshape(-1, rows, side, columns, side * 3).transpose(2, 3)
    return values.reshape(len(pixels), rows * columns, -1), square_positions(positions_1GD, rows, columns), None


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
