"""Makes a detector's towers fast. Their blocks are CLIP's, and the image tower's sequences are long."""

from typing import Any

import torch
import transformers
from torch import nn

from pairloom.curation.models.devices import Device
from pairloom.curation.models.int8 import EXACT_BLOCKS, Int8Linear
from pairloom.curation.models.packed import PackedLinear, packs

_QUICK_GELU_SLOPE = 1.702
_ATTENTION_NAME = "pairloom_by_heads"
_LOGITS_IN_CACHE = 1_000_000


def speed_up(vision: Any, text: Any, device: Device, precision: str) -> None:
    for tower in (vision, text):
        if precision == "int8" and device.gains_from_int8:
            _replace_linears(tower.encoder.layers[EXACT_BLOCKS:], Int8Linear)
        for layer in tower.encoder.layers:
            if packs(device, precision) and tower.config.hidden_act == "quick_gelu":
                _pack(layer)
    if packs(device, precision):
        transformers.AttentionInterface.register(_ATTENTION_NAME, _attention_by_heads)
        vision.config._attn_implementation = _ATTENTION_NAME


def _replace_linears(module: nn.Module, kind: type[Int8Linear | PackedLinear]) -> None:
    for name, layer in list(module.named_modules()):
        if isinstance(layer, nn.Linear):
            module.set_submodule(name, kind(layer))


def _pack(layer: Any) -> None:
    # QuickGELU is swish(1.702 x) / 1.702. The layers on either side take the constants, and oneDNN the swish.
    mlp, slope = layer.mlp, _QUICK_GELU_SLOPE
    for values, factor in ((mlp.fc1.weight, slope), (mlp.fc1.bias, slope), (mlp.fc2.weight, 1 / slope)):
        values.data = values * factor
    mlp.fc1, mlp.activation_fn = PackedLinear(mlp.fc1, ("swish", [], "")), nn.Identity()
    _replace_linears(layer, PackedLinear)


def _attention_by_heads(
    _: nn.Module, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, __: None, scaling: float, **___: Any
) -> tuple[torch.Tensor, None]:
    """For one image. Plain products on a few heads at a time take under half the time of the CPU's fused kernel."""
    heads = max(1, _LOGITS_IN_CACHE // query.shape[2] ** 2)
    groups = zip(*(tensor.squeeze(0).split(heads) for tensor in (query * scaling, key, value)), strict=True)
    mixed = torch.cat([(queries @ keys.mT).softmax(-1) @ values for queries, keys, values in groups])
    return mixed.transpose(0, 1)[None], None
