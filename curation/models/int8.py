"""Eight-bit matrix products, for CPUs that have them but lack bfloat16."""

import re

import torch
from torch import nn

from pairloom.curation.models.devices import Device, cpu_has_fast_int8

# Rounding in the first blocks costs the most: on flat drawings, a cosine of 0.98 where sparing them gives 0.998.
_EXACT_BLOCKS = 2


def fastest_precision(device: Device) -> str:
    if device.gains_from_bfloat16:
        return "bfloat16"
    return "int8" if device.kind == "cpu" and cpu_has_fast_int8() else "float32"


class Int8Linear(nn.Module):
    """Each token and each output has its own scale, so a result does not depend on the rest of the batch."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        quantized, scales = _quantized(linear.weight.detach())
        self.int8_weight, self.scales, self.bias = quantized.T.contiguous(), scales.T, linear.bias.detach()
        # open_clip reads a block's working type from this attribute.
        self.int8_original_dtype = linear.weight.dtype

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        quantized, scales = _quantized(tokens.flatten(0, -2))
        product = torch._int_mm(quantized, self.int8_weight).mul(scales)
        return torch.addcmul(self.bias, product, self.scales, out=product).unflatten(0, tokens.shape[:-1])


def _quantized(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scales = rows.abs().amax(1, keepdim=True).clamp_min(1e-8) / 127
    return (rows / scales).round_().to(torch.int8), scales


def quantize_blocks(towers: nn.Module) -> None:
    for name, module in list(towers.named_modules()):
        block = re.search(r"blocks\.(\d+)\.", name)
        if isinstance(module, nn.Linear) and block and int(block[1]) >= _EXACT_BLOCKS:
            towers.set_submodule(name, Int8Linear(module))
