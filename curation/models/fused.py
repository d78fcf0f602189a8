"""A block's first MLP layer and its GELU as one oneDNN call. On a CPU, GELU alone takes a tenth of the time."""

import torch
from torch import nn


class LinearGelu(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias.to(linear.weight.dtype)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(
            tokens.to(self.weight.dtype), self.weight, self.bias, "gelu", [], "tanh"
        )


def fuse_gelu(towers: nn.Module) -> None:
    for module in list(towers.modules()):
        # As timm and open_clip name them.
        for layer, activation in (("fc1", "act"), ("c_fc", "gelu")):
            if isinstance(linear := getattr(module, layer, None), nn.Linear):
                setattr(module, layer, LinearGelu(linear))
                setattr(module, activation, nn.Identity())
