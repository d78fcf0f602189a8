"""timm's and open_clip's transformer layers as training runs them, without the work that their results do not need.

N: sequences. L: tokens. D: width. H: heads.
"""

from collections.abc import Callable
from typing import Any

import torch
from open_clip.transformer import ResidualAttentionBlock
from timm.layers import AttentionPoolLatent
from timm.models.vision_transformer import Block
from torch import nn
from torch.nn.functional import linear

from pairloom.curation.models.attention import attention, attention_of_one
from pairloom.curation.models.vision import has_patches


class Unit(nn.Module):
    """A part of a network that is sharded, compiled and recomputed as one. Subclasses write `compute`."""

    compute: Callable[..., torch.Tensor]

    def forward(self, *arguments: Any, **named: Any) -> torch.Tensor:
        # open_clip names its last argument, and XLA's recomputation takes no names.
        return self.compute(*arguments, *named.values())


class _ImageBlock(Unit, Block):
    def compute(self: Any, tokens_NLD: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        query, key, value = self.attn.qkv(self.norm1(tokens_NLD)).chunk(3, 2)
        tokens_NLD = tokens_NLD + self.attn.proj(attention(query, key, value, self.attn.num_heads, mask))
        return tokens_NLD + self.mlp(self.norm2(tokens_NLD))


class _ImagePool(AttentionPoolLatent):
    def forward(self, tokens_NLD: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        query_1D = self.q(self.latent[0])
        pooled_ND = self.proj(
            attention_of_one(query_1D, tokens_NLD, self.kv.weight, self.kv.bias, self.num_heads, mask)
        )
        return pooled_ND + self.mlp(self.norm(pooled_ND))


class _TextBlock(Unit, ResidualAttentionBlock):
    def compute(self: Any, tokens_NLD: torch.Tensor, attn_mask: None) -> torch.Tensor:
        query, key, value = linear(self.ln_1(tokens_NLD), self.attn.in_proj_weight, self.attn.in_proj_bias).chunk(3, 2)
        tokens_NLD = tokens_NLD + self.attn.out_proj(attention(query, key, value, self.attn.num_heads, None))
        return tokens_NLD + self.mlp(self.ln_2(tokens_NLD))


class _LastTextBlock(Unit, ResidualAttentionBlock):
    """Computes the last position alone, which is all that the tower pools."""

    def compute(self: Any, tokens_NLD: torch.Tensor, attn_mask: None) -> torch.Tensor:
        normed_NLD, parts = self.ln_1(tokens_NLD), [tokens_NLD.shape[2], 2 * tokens_NLD.shape[2]]
        query_weight, weight = self.attn.in_proj_weight.split(parts)
        query_bias, bias = self.attn.in_proj_bias.split(parts)
        query_ND = linear(normed_NLD[:, -1], query_weight, query_bias)
        mixed_ND = attention_of_one(query_ND, normed_NLD, weight, bias, self.attn.num_heads, None)
        last_ND = tokens_NLD[:, -1] + self.attn.out_proj(mixed_ND)
        return (last_ND + self.mlp(self.ln_2(last_ND)))[:, None]


def streamline(towers: Any) -> None:
    """Changes how the layers compute, and neither their parameters nor their results."""
    *text_blocks, last = towers.text.transformer.resblocks
    last.__class__ = _LastTextBlock
    for block in text_blocks:
        block.__class__ = _TextBlock
    if has_patches(towers.visual):
        towers.visual.trunk.attn_pool.__class__ = _ImagePool
        for block in towers.visual.trunk.blocks:
            block.__class__ = _ImageBlock
