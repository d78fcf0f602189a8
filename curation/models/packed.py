"""Linear layers for frozen models on CPUs with bfloat16."""

import torch
from torch import nn


class PackedLinear(nn.Module):
    """Its weights are laid out once as oneDNN wants them, where a plain layer does that for every product."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor, activation: str = "none") -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight.bfloat16())
        self._bias, self._activation = bias.bfloat16(), activation

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        variant = "tanh" if self._activation == "gelu" else ""
        return torch.ops.mkldnn._linear_pointwise(
            tokens.bfloat16(), self.weight, self._bias, self._activation, [], variant
        )


def pack_linears(module: nn.Module) -> None:
    for name, layer in list(module.named_modules()):
        if isinstance(layer, nn.Linear):
            module.set_submodule(name, PackedLinear(layer.weight, layer.bias))


def fuse_gelu(towers: nn.Module) -> None:
    """A block's first MLP layer and its GELU as one call. On a CPU, GELU alone takes a tenth of the time."""
    for module in list(towers.modules()):
        # As timm and open_clip name them.
        for layer, activation in (("fc1", "act"), ("c_fc", "gelu")):
            if isinstance(linear := getattr(module, layer, None), nn.Linear):
                setattr(module, layer, PackedLinear(linear.weight, linear.bias, "gelu"))
                setattr(module, activation, nn.Identity())
