"""Turns a frozen model's layers into functions, in the form that is fastest for a device and a precision."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from pairloom.curation.models.architecture import NORM_EPSILON
from pairloom.curation.models.devices import Device
from pairloom.curation.models.int8 import Int8Linear, NormedInt8Linear, has_int8
from pairloom.curation.models.packed import PackedLinear
from pairloom.curation.models.weight_names import Layer

Function = Callable[[torch.Tensor], torch.Tensor]


def float_precision(device: Device) -> str:
    return "bfloat16" if device.gains_from_bfloat16 else "float32"


def fastest_unrotated(device: Device) -> str:
    """For a model that cannot be rotated, int8 is less exact and little faster than bfloat16."""
    return "int8" if has_int8(device) and not device.gains_from_bfloat16 else float_precision(device)


@dataclass(frozen=True)
class Arithmetic:
    """Products in float32 or bfloat16. Norms and the residual stream stay float32."""

    device: Device
    precision: str

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.precision)

    def autocast(self) -> AbstractContextManager[Any]:
        return self.device.autocast(self.precision)

    def placed(self, layer: Layer) -> Layer:
        """In the products' type, which spares autocast its conversions."""
        return Layer(*(tensor.to(self.device.torch, self.dtype) for tensor in layer))

    def norm(self, layer: Layer) -> Function:
        weight, bias = (tensor.to(self.device.torch) for tensor in layer)
        return lambda tokens: functional.layer_norm(tokens.float(), weight.shape, weight, bias, NORM_EPSILON)

    def linear(self, layer: Layer) -> Function:
        return self._linear(layer, gelu=False)

    def _linear(self, layer: Layer, gelu: bool) -> Function:
        if self.precision == "bfloat16" and self.device.kind == "cpu" and self.device.gains_from_bfloat16:
            return PackedLinear(*layer, "gelu" if gelu else "none")
        weight, bias = self.placed(layer)
        if gelu:
            return lambda tokens: functional.gelu(functional.linear(tokens, weight, bias), approximate="tanh")
        return lambda tokens: functional.linear(tokens, weight, bias)

    def normed_linear(self, norm: Layer, layer: Layer, gelu: bool = False) -> Function:
        normed, linear = self.norm(norm), self._linear(layer, gelu)
        return lambda tokens: linear(normed(tokens))


class Int8Arithmetic(Arithmetic):
    """`precision` is that of what lies between the products."""

    def normed_linear(self, norm: Layer, layer: Layer, gelu: bool = False) -> Function:
        return NormedInt8Linear(norm, layer, gelu, self.dtype)

    def linear(self, layer: Layer) -> Function:
        return Int8Linear(*layer)
