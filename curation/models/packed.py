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
