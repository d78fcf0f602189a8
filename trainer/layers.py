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
from torch.nn.functional import linear, scaled_dot_product_attention

from pairloom.curation.models.vision import has_patches

# Up to here, the CPU's fused attention is several times slower backwards than plain products.
_SHORT_SEQUENCE = 600


class Unit(nn.Module):
    """A part of a network that is sharded, compiled and recomputed as one. Subclasses write `compute`."""

    compute: Callable[..., torch.Tensor]

    def forward(self, *arguments: Any, **named: Any) -> torch.Tensor:
        # open_clip names its last argument, and XLA's recomputation takes no names.
        return self.compute(*arguments, *named.values())


def attention(
    query_NLD: torch.Tensor, key_NLD: torch.Tensor, value_NLD: torch.Tensor, heads: int, mask: torch.Tensor | None
) -> torch.Tensor:
    """`mask`, of shape (sequences, heads, queries, keys), is true where a query may look."""
    query, key, value = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in (query_NLD, key_NLD, value_NLD))
    if query.device.type == "cpu" and key.shape[2] <= _SHORT_SEQUENCE:
        scores = (query * query.shape[3] ** -0.5) @ key.contiguous().transpose(2, 3)
        mixed = _weights(scores, mask) @ value
    else:
        mixed = scaled_dot_product_attention(query, key, value, mask)
    return mixed.transpose(1, 2).flatten(2)


def _one_query(
    query_ND: torch.Tensor,
    tokens_NLD: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor,
    heads: int,
    mask: torch.Tensor | None,
) -> torch.Tensor:
    """Attention of one query, with `weight` and `bias` making the keys and values.

    Both projections are linear, so they are applied to the query and to the mixture, and not to every token. The keys'
    bias moves all scores alike, and drops out.
    """
    to_key, to_value = weight.unflatten(0, (2, heads, -1))
    query_HND = query_ND.unflatten(1, (heads, -1)).transpose(0, 1)
    probes_NHD = ((query_HND * query_HND.shape[2] ** -0.5) @ to_key).transpose(0, 1)
    tokens_NLD = tokens_NLD.to(probes_NHD.dtype)
    scores_NHL = probes_NHD.expand(len(tokens_NLD), -1, -1) @ tokens_NLD.transpose(1, 2)
    mixed_NHD = _weights(scores_NHL, None if mask is None else mask[:, 0]) @ tokens_NLD
    return (mixed_NHD.transpose(0, 1) @ to_value.transpose(1, 2)).transpose(0, 1).flatten(1) + bias.chunk(2)[1]


class _ImageBlock(Unit, Block):
    def compute(self: Any, tokens_NLD: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        query, key, value = self.attn.qkv(self.norm1(tokens_NLD)).chunk(3, 2)
        tokens_NLD = tokens_NLD + self.attn.proj(attention(query, key, value, self.attn.num_heads, mask))
        return tokens_NLD + self.mlp(self.norm2(tokens_NLD))


class _ImagePool(AttentionPoolLatent):
    def forward(self, tokens_NLD: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        query_1D = self.q(self.latent[0])
        pooled_ND = self.proj(_one_query(query_1D, tokens_NLD, self.kv.weight, self.kv.bias, self.num_heads, mask))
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
        mixed_ND = _one_query(query_ND, normed_NLD, weight, bias, self.attn.num_heads, None)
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


def _weights(scores: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    return (scores if mask is None else scores.masked_fill(~mask, -1e9)).softmax(-1)
