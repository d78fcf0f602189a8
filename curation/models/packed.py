"""Linear layers for frozen models on x86 CPUs."""

import torch
from torch import nn

from pairloom.curation.models.devices import Device
from pairloom.curation.models.layers import GeluLinear


def packs(device: Device, precision: str) -> bool:
    return device.has_avx2 and (precision == "float32" or device.gains_from_bfloat16)


class PackedLinear(nn.Module):
    """Its weights are laid out once as oneDNN wants them, where a plain layer does that for every product."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype, swish: bool = False) -> None:
        super().__init__()
        self._weight, self._bias = torch.ops.mkldnn._reorder_linear_weight(layer.weight.to(dtype)), layer.bias.to(dtype)
        gelu = isinstance(layer, GeluLinear)
        self._activation: tuple = ("gelu", [], "tanh") if gelu else ("swish" if swish else "none", [], "")

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        tokens = tokens.to(self._bias.dtype)
        return torch.ops.mkldnn._linear_pointwise(tokens, self._weight, self._bias, *self._activation)
