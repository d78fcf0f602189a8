"""Eight-bit matrix products for frozen models on CPUs with VNNI, which does them twice as fast as bfloat16's."""

from functools import cache

import torch
from torch import nn

from pairloom.curation.models.layers import fused_activation

# Rounding in an image tower's first blocks costs the most: on flat drawings, ten times as much as in all the others.
EXACT_BLOCKS = 2
ROTATED_WIDTH = 256
# A normalised and rotated value is close to Gaussian, with a deviation of 1. The steps reach 4.6 on either side.
_STEP = 1 / 28
_ZERO = 128


@cache
def _hadamard() -> torch.Tensor:
    """A rotation that spreads each channel evenly over all. It is its own inverse, and exact in bfloat16."""
    four = 0.5 - torch.eye(4)
    return torch.kron(torch.kron(four, four), torch.kron(four, four))


class _Product(nn.Module):
    def __init__(self, layer: nn.Linear, weight: torch.Tensor, dtype: torch.dtype) -> None:
        super().__init__()
        quantized, scales = _quantized(weight)
        self._weight, self._scales = torch.ops.onednn.qlinear_prepack(quantized, None), scales.flatten()
        self._weight_zeros, self._dtype = torch.zeros(len(weight), dtype=torch.long), dtype
        self._activation = fused_activation(layer)

    def _product(self, int8: torch.Tensor, step: float, bias: torch.Tensor | None) -> torch.Tensor:
        weights = self._weight, self._scales, self._weight_zeros
        # Adds 128: oneDNN is a thousand times slower on signed inputs.
        uint8 = int8.view(torch.uint8).bitwise_xor_(_ZERO)
        return torch.ops.onednn.qlinear_pointwise(
            uint8, step, _ZERO, *weights, bias, 1.0, 0, self._dtype, *self._activation
        )


class Int8Linear(_Product):
    """Each token and each output has its own scale, so a result does not depend on the rest of the batch."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer, layer.weight, torch.float32)
        self._bias = layer.bias

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        quantized, scales = _quantized(tokens)
        return self._product(quantized, 1.0, None).mul_(scales.float()).add_(self._bias)


class NormedInt8Linear(_Product):
    """A layer norm and the linear layer after it.

    A few channels of a transformer are far larger than the rest, and would use up the eight bits. Rotated, all tokens
    fit one scale that is known beforehand, so the bias and the GELU can be part of the product.
    """

    def __init__(self, norm: nn.LayerNorm, linear: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__(linear, _rotated(linear.weight * norm.weight, _hadamard()), dtype)
        self._bias, self._epsilon = linear.bias + linear.weight @ norm.bias, norm.eps
        self._rotation_to_steps = (_hadamard() / _STEP).to(dtype)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        normed = nn.functional.layer_norm(tokens, tokens.shape[-1:], eps=self._epsilon)
        steps = _rotated(normed, self._rotation_to_steps).clamp_(-128, 127).round_()
        return self._product(steps.to(torch.int8), _STEP, self._bias)


def _rotated(rows: torch.Tensor, rotation: torch.Tensor) -> torch.Tensor:
    return (rows.reshape(-1, ROTATED_WIDTH).to(rotation.dtype) @ rotation).view(rows.shape)


def _quantized(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    # Not 127: in bfloat16, the largest value could round to 128.
    scales = rows.abs().amax(-1, keepdim=True).clamp_min_(1e-8).div_(126)
    return (rows / scales).round_().to(torch.int8), scales
