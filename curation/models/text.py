"""The text tower. N: texts. L: tokens. D: width."""

from typing import Any

import torch
from torch import nn
from torch.nn.functional import linear

from pairloom.curation.models.architecture import Architecture
from pairloom.curation.models.attention import attention_of_one
from pairloom.curation.models.layers import Block, layer_norm

_NAMES = ("ln_1", "attn", "attn.out_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")


class TextTower(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        shape, width = architecture.text, architecture.text.width
        self.positional_embedding = nn.Parameter(torch.empty(architecture.context_length, width))
        self.token_embedding = nn.Embedding.from_pretrained(torch.empty(architecture.vocabulary, width), freeze=False)
        kinds = [Block] * (shape.depth - 1) + [_LastBlock]
        blocks = (kind(shape, _NAMES, InProjection(width)) for kind in kinds)
        self.transformer = nn.ModuleDict({"resblocks": nn.Sequential(*blocks)})
        self.ln_final, self.text_projection = layer_norm(width), nn.Linear(width, architecture.vision.width)

    @property
    def blocks(self) -> Any:
        return self.transformer["resblocks"]

    def initialize(self) -> None:
        """CLIP's deviations. What a block adds to the tokens shrinks with the depth."""
        unit = self.token_embedding.embedding_dim**-0.5
        added = unit * (2 * len(self.blocks)) ** -0.5
        nn.init.normal_(self.token_embedding.weight, std=0.02)
        nn.init.normal_(self.positional_embedding, std=0.01)
        nn.init.normal_(self.text_projection.weight, std=unit)
        nn.init.zeros_(self.text_projection.bias)
        for _, qkv, out, _, up, down in map(Block.layers, self.blocks):
            for layer, deviation in ((qkv, unit), (out, added), (up, unit * 2**-0.5), (down, added)):
                nn.init.normal_(layer.weight, std=deviation)
            nn.init.zeros_(out.bias)

    def forward(self, ids_NL: torch.Tensor) -> torch.Tensor:
        last_ND = self.blocks(self.token_embedding(ids_NL) + self.positional_embedding)
        return self.text_projection(self.ln_final(last_ND))


class _LastBlock(Block):
    """Computes the last position alone, which is all that the tower pools."""

    def forward(self, tokens_NLD: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        (first_norm, qkv, out, second_norm, up, down), width = self.layers(), tokens_NLD.shape[2]
        (to_query, weight), (query_bias, bias) = (each.split([width, 2 * width]) for each in (qkv.weight, qkv.bias))
        normed_NLD = first_norm(tokens_NLD)
        query_ND = linear(normed_NLD[:, -1], to_query, query_bias)
        last_ND = tokens_NLD[:, -1] + out(attention_of_one(query_ND, normed_NLD, weight, bias, self.heads, mask))
        return last_ND + down(up(second_norm(last_ND)))


class InProjection(nn.Module):
    """A linear layer for queries, keys and values, whose parameters are named as in torch's MultiheadAttention."""

    weight = property(lambda self: self.in_proj_weight)
    bias = property(lambda self: self.in_proj_bias)

    def __init__(self, width: int) -> None:
        super().__init__()
        self.in_proj_weight = nn.Parameter(torch.empty(3 * width, width))
        self.in_proj_bias = nn.Parameter(torch.zeros(3 * width))

    def forward(self, tokens_NLD: torch.Tensor) -> torch.Tensor:
        return linear(tokens_NLD, self.weight, self.bias)
