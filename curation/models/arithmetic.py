"""Swaps a frozen tower's linear layers for those that are fastest on a device and in a precision."""

from typing import Any

import torch
from torch import nn

from pairloom.curation.models.devices import Device
from pairloom.curation.models.int8 import EXACT_BLOCKS, Int8Linear, NormedInt8Linear
from pairloom.curation.models.layers import Block
from pairloom.curation.models.packed import PackedLinear, packs
from pairloom.curation.models.text import InProjection


def make_fast(tower: Any, device: Device, precision: str, int8: bool) -> nn.Module:
    """`precision` is that of the products that are not int8. Norms and the residual stream stay float32."""
    dtype = getattr(torch, precision)
    # The text tower's last block computes one position, from weights that it reads itself.
    for number, block in enumerate(each for each in tower.blocks if type(each) is Block):
        first_norm, qkv, out, second_norm, up, down = block.layers()
        if int8 and number >= EXACT_BLOCKS:
            qkv, up = NormedInt8Linear(first_norm, qkv, dtype), NormedInt8Linear(second_norm, up, dtype)
            block.set_layers(nn.Identity(), qkv, Int8Linear(out), nn.Identity(), up, Int8Linear(down))
        elif packs(device, precision):
            qkv, out, up, down = map(PackedLinear, (qkv, out, up, down))
            block.set_layers(first_norm, qkv, out, second_norm, up, down)
    for layer in tower.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | InProjection):
            # Spares autocast its conversions.
            layer.to(dtype)
    return tower.to(device.torch)
