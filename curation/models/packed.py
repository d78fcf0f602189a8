"""Linear layers for frozen models on CPUs with bfloat16."""

import torch
from torch import nn

from pairloom.curation.models.devices import Device
from pairloom.curation.models.layers import fused_activation


def packs(device: Device, precision: str) -> bool:
    return precision == "bfloat16" and device.kind == "cpu" and device.gains_from_bfloat16


class PackedLinear(nn.Module):
    """Its weights are laid out once as oneDNN wants them, where a plain layer does that for every product."""

    def __init__(self, layer: nn.Linear, activation: tuple[str, list, str] | None = None) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.bfloat16())
        self._bias, self._activation = layer.bias.bfloat16(), activation or fused_activation(layer)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(tokens.bfloat16(), self._weight, self._bias, *self._activation)
