"""The transformer block of both towers, under open_clip's parameter names. N: sequences. L: tokens. D: width."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from pairloom.curation.models.architecture import NORM_EPSILON, Tower
from pairloom.curation.models.attention import attention


class Unit(nn.Module):
    """A part of a network that is sharded, compiled and recomputed as one."""


class GeluLinear(nn.Linear):
    """One layer, so that a fast stand-in can make the activation a part of its product."""

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return nn.functional.gelu(super().forward(tokens), approximate="tanh")


def layer_norm(width: int) -> nn.LayerNorm:
    return nn.LayerNorm(width, NORM_EPSILON)


def mlp_layers(shape: Tower) -> tuple[nn.LayerNorm, GeluLinear, nn.Linear]:
    return layer_norm(shape.width), GeluLinear(shape.width, shape.mlp_width), nn.Linear(shape.mlp_width, shape.width)


class Block(Unit):
    """Each tower has its own `names` for the six layers, in the order of their use. Any layer may be swapped."""

    def __init__(self, shape: Tower, names: Sequence[str], qkv: nn.Module) -> None:
        super().__init__()
        self.heads, self.names, self.attn, self.mlp = shape.heads, names, nn.Module(), nn.Module()
        self.set_layers(layer_norm(shape.width), qkv, nn.Linear(shape.width, shape.width), *mlp_layers(shape))

    def layers(self) -> list[Any]:
        return [self.get_submodule(name) for name in self.names]

    def set_layers(self, *layers: nn.Module) -> None:
        for name, layer in zip(self.names, layers, strict=True):
            self.set_submodule(name, layer)

    def forward(self, tokens_NLD: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        first_norm, qkv, out, second_norm, up, down = self.layers()
        query, key, value = qkv(first_norm(tokens_NLD)).chunk(3, 2)
        tokens_NLD = tokens_NLD + out(attention(query, key, value, self.heads, mask))
        return tokens_NLD + down(up(second_norm(tokens_NLD)))
