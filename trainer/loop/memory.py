"""Chooses the parallelism and the micro-batch from the model's shape and the device's memory.

It counts and does not try, so that all ranks, and a resumed run, come to the same choice.
"""

import math
from itertools import chain
from typing import NamedTuple

import torch
from torch import nn

from pairloom.curation.models.architecture import Architecture, Tower
from pairloom.curation.models.attention import SHORT_SEQUENCE
from pairloom.curation.models.devices import Device
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.model.decoder import BOX_TOKENS

# The rest is for the allocator's gaps, the libraries' workspaces and a teacher.
_USABLE = 0.8
# For each trained value: itself, its gradient and Adam's two moments. Shampoo's factors take about as much again.
_SHARDED_BYTES = {"adamw": 16, "shampoo": 32}
# And on every rank: DDP's bucket or FSDP's gathered copy, and a copy in bfloat16.
_WORKING_BYTES = 6
# With fewer, a run would never end. It then takes its chance with the memory.
_LEAST_PAIRS = 4
_SIGMOID_BLOCK, _VOCABULARY_BLOCK = 2048, 1024


class MemoryPlan(NamedTuple):
    parallelism: str
    micro_batch: int


def plan_memory(
    network: nn.Module, shape: Architecture, settings: TrainSettings, device: Device, memory: int
) -> MemoryPlan:
    """`network` is all that is trained and its frozen copies. `memory` is the bytes that each device has for it."""
    devices, rows = settings.workers * device.batch_multiple, settings.batch_size // settings.workers
    usable, parallelism = _USABLE * memory, settings.parallelism
    if parallelism == "auto":
        can_shard = devices > 1 and settings.optimizer.kind != "shampoo"
        parallelism = "fsdp" if can_shard and _state_bytes(network, settings, 1) > usable / 2 else "ddp"
    if settings.micro_batch:
        return MemoryPlan(parallelism, settings.micro_batch)
    state = _state_bytes(network, settings, devices if parallelism == "fsdp" else 1)
    room, own_rows = usable - state - _loss_bytes(shape, settings), rows // device.batch_multiple
    most = max(_LEAST_PAIRS, room // bytes_per_pair(network, shape, settings, device))
    # Equal parts, of which none is larger than it has to be.
    return MemoryPlan(parallelism, math.ceil(own_rows / math.ceil(own_rows / most)) * device.batch_multiple)


def _state_bytes(network: nn.Module, settings: TrainSettings, shards: int) -> float:
    trained = _SHARDED_BYTES[settings.optimizer.kind] / shards + _WORKING_BYTES
    values = chain(network.parameters(), network.buffers())
    return sum(each.numel() * (trained if each.requires_grad else _WORKING_BYTES) for each in values)


def _loss_bytes(shape: Architecture, settings: TrainSettings) -> int:
    """What the losses hold whatever the micro-batch: blocks of logits, and the decoder's gradients of its table."""
    contrastive, keys = settings.contrastive, _SIGMOID_BLOCK
    if (contrastive.loss, contrastive.negatives) != ("sigmoid", "batch"):
        keys = 2 * (settings.batch_size + contrastive.queue)
    total = 16 * keys * settings.batch_size // settings.workers
    if settings.decoder.weight:
        total += shape.vocabulary * (20 * shape.text.width + 14 * _VOCABULARY_BLOCK)
    return total


def bytes_per_pair(network: nn.Module, shape: Architecture, settings: TrainSettings, device: Device) -> float:
    """What the forward pass keeps for the backward pass, and what one layer needs beside that."""
    width = 2 if device.float_precision(settings.precision) == "bfloat16" else 4

    def attention(tower: Tower, queries: int, keys: int) -> int:
        is_fused = device.kind == "cuda" or (device.kind == "cpu" and keys > SHORT_SEQUENCE)
        return 0 if is_fused else tower.heads * queries * keys * (4 if device.kind == "xla" else width)

    def layers(tower: Tower, tokens: int, depth: int, is_trained: bool = True, more: int = 0) -> int:
        # Two norms keep their input in float32. The rest is in the working precision.
        each = tokens * (8 * tower.width + width * (7 * tower.width + 2 * tower.mlp_width))
        each += attention(tower, tokens, tokens) + more
        kept = 4 * tokens * tower.width if settings.activation_checkpointing else each
        return each + (depth * kept if is_trained else 0)

    def image(patches: int) -> int:
        stem = patches * (3 * shape.patch_size**2 * (5 + width) + 12 * shape.vision.width)
        return stem + layers(shape.vision, patches, shape.vision.depth, settings.model.freeze != "image")

    patches = max(settings.resolution.naflex_lengths, default=shape.patches)
    seen = max(1, round((1 - settings.augment.drop_patches) * patches))
    total = _backbone_bytes(network, shape) if shape.backbone else image(seen)
    total += layers(shape.text, shape.context_length, shape.text.depth, settings.model.freeze != "text")
    if (decoder := settings.decoder).weight:
        tokens = shape.context_length + 2 * (decoder.phrase_length + BOX_TOKENS)
        across = tokens * shape.text.width * (4 + 4 * width) + attention(shape.text, tokens, seen)
        across += seen * width * (shape.vision.width + 2 * shape.text.width)
        total += layers(shape.text, tokens, decoder.depth or max(1, shape.text.depth // 2), more=across)
    if (dense := settings.self_distillation).weight:
        outputs = dense.local_views
        total += dense.local_views * image(max(1, round(dense.local_side * shape.grid)) ** 2)
        if dense.masked_weight:
            total += image(shape.patches)
            outputs += round(dense.masked_share * shape.patches)
        # The student's and the teacher's distributions, each in three forms.
        total += outputs * (4 * width * dense.head_width + (24 * dense.prototypes if dense.loss == "dino" else 0))
    return total


def _backbone_bytes(network: nn.Module, shape: Architecture) -> int:
    """Any timm model may be one, so it is run on tensors that have no values. As if in float32."""
    tower = network.get_submodule("network.visual")
    named = chain(tower.named_parameters(), tower.named_buffers())
    values = {name: torch.empty_like(each, device="meta").requires_grad_(each.requires_grad) for name, each in named}

    def kept(count: int) -> int:
        saved: list[torch.Tensor] = []
        pixels = torch.empty(count, shape.image_size, shape.image_size, 3, device="meta", requires_grad=True)
        with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: pixels):
            torch.func.functional_call(tower, values, pixels)
        return sum(each.nbytes for each in saved)

    return kept(3) - kept(2)
