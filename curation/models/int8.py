"""Eight-bit matrix products for frozen models on x86 CPUs, two to four times as fast as float32's.

A few channels of a transformer are far larger than the rest, and would use up the eight bits. So the tokens pass
through the int8 blocks rotated, which spreads those channels over all. The rotation keeps each token's mean and
deviation, so norms work as before, and the weights on either side take it over.
"""

from functools import cache

import torch
from torch import nn

from pairloom.curation.models.layers import Block, GeluLinear

# Rounding in an image tower's first blocks costs the most: on flat drawings, ten times as much as in all the others.
EXACT_BLOCKS = 2
ROTATED_WIDTH = 256
# A normalised and rotated value is close to Gaussian, with a deviation of 1. The steps reach 4.6 on either side.
_STEP = 1 / 28
_ZERO = 128


class Rotation(nn.Module):
    """Stands before the first int8 block and after the last: it is its own inverse."""

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        with torch.autocast("cpu", enabled=False):
            return _rotated(tokens)


def make_int8(block: Block, dtype: torch.dtype) -> None:
    """The block then takes and gives rotated tokens. `dtype` is that of what lies between its products."""

    def after(norm: nn.LayerNorm, layer: nn.Linear) -> nn.Module:
        weight, bias = _rotated(layer.weight * norm.weight), layer.bias + layer.weight @ norm.bias
        return _Product(weight, bias, _STEP, dtype, gelu=isinstance(layer, GeluLinear))

    def rotating(layer: nn.Linear) -> nn.Module:
        return Int8Linear(_rotated(layer.weight, axis=0), _rotated(layer.bias))

    first, qkv, out, second, up, down = block.layers()
    block.set_layers(
        _NormToSteps(first), after(first, qkv), rotating(out), _NormToSteps(second), after(second, up), rotating(down)
    )


class Int8Linear(nn.Module):
    """Each token has its own range, so a result does not depend on the rest of the batch."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor) -> None:
        super().__init__()
        self._product, self._bias = _Product(weight, None, 1.0, torch.float32), bias
        self._of_ones = self._product(torch.ones(1, weight.shape[1], dtype=torch.int8))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        # A GELU's values are nearly all positive, so a range that is not centred on 0 gains them a bit.
        least, most = tokens.amin(-1, keepdim=True).clamp_max_(0), tokens.amax(-1, keepdim=True).clamp_min_(1e-8)
        # Not 255: in bfloat16, the ends could round beyond the eight bits.
        density = 250 / (most - least)
        shift = ((least + most) * density / -2).round_()
        steps = (tokens * density).add_(shift).round_().to(torch.int8)
        return (
            self._product(steps).addcmul_(shift.float(), self._of_ones, value=-1).div_(density.float()).add_(self._bias)
        )


class _NormToSteps(nn.Module):
    """Normalised tokens all fit one scale, so the bias and the GELU can be part of the product after them."""

    def __init__(self, norm: nn.LayerNorm) -> None:
        super().__init__()
        self._density, self._epsilon = torch.full_like(norm.weight, 1 / _STEP), norm.eps

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        steps = nn.functional.layer_norm(tokens, tokens.shape[-1:], self._density, None, self._epsilon)
        return steps.clamp_(-128, 127).round_().to(torch.int8)


class _Product(nn.Module):
    """Takes int8 values in units of `step`, and overwrites them. Each output has its own scale."""

    def __init__(
        self, weight: torch.Tensor, bias: torch.Tensor | None, step: float, dtype: torch.dtype, gelu: bool = False
    ) -> None:
        super().__init__()
        largest = _largest(weight)
        if sums_saturate():
            # Two neighbours that add up to 128 at most keep their products with 255 inside 16 bits.
            largest = largest.maximum(_largest(weight[:, :-1:2] + weight[:, 1::2]))
        scales = largest.clamp_min_(1e-8) / 127
        self._weights = _packed((weight / scales[:, None]).round_().to(torch.int8), scales)
        # With AVX2, the exact GELU takes a third of the time of the tanh one. They differ by less than a step.
        activation: tuple = ("gelu", [], "none") if gelu else ("none", [], "")
        self._step, self._rest = step, (bias, 1.0, 0, dtype, *activation)

    def forward(self, steps: torch.Tensor) -> torch.Tensor:
        # Adds 128: oneDNN is a thousand times slower on signed inputs.
        uint8 = steps.view(torch.uint8).bitwise_xor_(_ZERO)
        return torch.ops.onednn.qlinear_pointwise(uint8, self._step, _ZERO, *self._weights, *self._rest)


@cache
def sums_saturate() -> bool:
    """Without VNNI, products are added in pairs in 16 bits. Trying it also sees a cap on oneDNN's instructions."""
    inputs, weights = torch.full((64, 256), 255, dtype=torch.uint8), torch.full((256, 256), 127, dtype=torch.int8)
    plain: tuple = None, 1.0, 0, torch.float32, "none", [], ""
    sums = torch.ops.onednn.qlinear_pointwise(inputs, 1.0, 0, *_packed(weights, torch.ones(256)), *plain)
    return bool((sums != 256 * 255 * 127).any())


def _packed(int8: torch.Tensor, scales: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    return torch.ops.onednn.qlinear_prepack(int8.contiguous(), None), scales, torch.zeros(len(int8), dtype=torch.long)


def _largest(rows: torch.Tensor) -> torch.Tensor:
    return rows.amax(1).maximum(-rows.amin(1))


def _rotated(tensor: torch.Tensor, axis: int = -1) -> torch.Tensor:
    """Spreads each channel evenly over 256, and leaves a constant row as it is. Two passes over 16 do that quickest."""
    four = 0.5 - torch.eye(4)
    hadamard, inner = torch.kron(four, four), tensor.shape[1] if axis == 0 else 1
    near = tensor.reshape(-1, 16) @ hadamard if inner == 1 else hadamard @ tensor.reshape(-1, 16, inner)
    return (hadamard @ near.view(-1, 16, 16 * inner)).view(tensor.shape)
