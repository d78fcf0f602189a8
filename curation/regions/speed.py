"""Makes a detector's towers fast. Their blocks are CLIP's, and the image tower's sequences are long."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import nn

from pairloom.curation.models.devices import Device
from pairloom.curation.models.int8 import EXACT_BLOCKS, Int8Linear, sums_saturate
from pairloom.curation.models.packed import PackedLinear, packs

_QUICK_GELU_SLOPE = 1.702
_ATTENTION_NAME = "pairloom_by_heads"
_LOGITS_IN_CACHE = 1_000_000


def fastest_precision(device: Device) -> str:
    """These blocks are not rotated, so int8 is less exact than bfloat16, and is left alone where sums saturate."""
    takes_int8 = device.has_avx2 and not device.gains_from_bfloat16 and not sums_saturate()
    return "int8" if takes_int8 else device.float_precision()


def speed_up(vision: Any, text: Any, device: Device, precision: str) -> None:
    floats = "float32" if precision == "int8" else precision
    for tower in (vision, text):
        for number, layer in enumerate(tower.encoder.layers):
            if precision == "int8" and device.has_avx2 and number >= EXACT_BLOCKS:
                _replace_linears(layer, lambda linear: Int8Linear(linear.weight, linear.bias))
            elif packs(device, floats) and tower.config.hidden_act == "quick_gelu":
                _pack(layer, getattr(torch, floats))
    if precision == "bfloat16" and packs(device, precision):
        transformers.AttentionInterface.register(_ATTENTION_NAME, _attention_by_heads)
        vision.config._attn_implementation = _ATTENTION_NAME


def _replace_linears(module: nn.Module, replacement: Callable[[nn.Linear], nn.Module]) -> None:
    for name, layer in list(module.named_modules()):
        if isinstance(layer, nn.Linear):
            module.set_submodule(name, replacement(layer))


def _pack(layer: Any, dtype: torch.dtype) -> None:
    # QuickGELU is swish(1.702 x) / 1.702. The layers on either side take the constants, and oneDNN the swish.
    mlp, slope = layer.mlp, _QUICK_GELU_SLOPE
    for values, factor in ((mlp.fc1.weight, slope), (mlp.fc1.bias, slope), (mlp.fc2.weight, 1 / slope)):
        values.data = values * factor
    mlp.fc1, mlp.activation_fn = PackedLinear(mlp.fc1, dtype, swish=True), nn.Identity()
    _replace_linears(layer, lambda linear: PackedLinear(linear, dtype))


def _attention_by_heads(
    _: nn.Module, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, __: None, scaling: float, **___: Any
) -> tuple[torch.Tensor, None]:
    """Plain products on a few heads at a time take under half the time of the CPU's fused kernel."""
    heads = max(1, _LOGITS_IN_CACHE // query.shape[2] ** 2)
    groups = zip(*(tensor.flatten(0, 1).split(heads) for tensor in (query * scaling, key, value)), strict=True)
    mixed = torch.cat([(queries @ keys.mT).softmax(-1) @ values for queries, keys, values in groups])
    return mixed.unflatten(0, query.shape[:2]).transpose(1, 2), None
