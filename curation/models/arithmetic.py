"""Swaps a frozen tower's linear layers for those that are fastest on a device and in a precision."""

from typing import Any

import torch
from torch import nn

from pairloom.curation.models.devices import Device
from pairloom.curation.models.int8 import EXACT_BLOCKS, Rotation, make_int8
from pairloom.curation.models.layers import Block
from pairloom.curation.models.packed import PackedLinear, packs
from pairloom.curation.models.text import InProjection, TextTower


def make_fast(tower: Any, device: Device, precision: str, int8: bool) -> nn.Module:
    """`precision` is that of the products that are not int8. Norms and the residual stream stay float32."""
    dtype = getattr(torch, precision)
    # The text tower's last block computes one position, from weights that it reads itself.
    blocks = [block for block in tower.blocks if type(block) is Block]
    exact = len(blocks)
    if int8:
        exact = 0 if isinstance(tower, TextTower) else EXACT_BLOCKS
    for block in blocks[:exact] if packs(device, precision) else ():
        first_norm, qkv, out, second_norm, up, down = block.layers()
        qkv, out, up, down = (PackedLinear(layer, dtype) for layer in (qkv, out, up, down))
        block.set_layers(first_norm, qkv, out, second_norm, up, down)
    for block in blocks[exact:]:
        make_int8(block, dtype)
    for place in (len(blocks), exact) if blocks[exact:] else ():
        tower.blocks.insert(place, Rotation())
    for layer in tower.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | InProjection):
            # Spares autocast its conversions.
            layer.to(dtype)
    return tower.to(device.torch)
