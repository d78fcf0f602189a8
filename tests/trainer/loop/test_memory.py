"""The choice of parallelism and micro-batch. tests/trainer/runs/test_cuda.py tries it on a GPU."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from pairloom.curation.core.config import resolve
from pairloom.curation.models.devices import Device
from pairloom.curation.models.siglip import Towers
from pairloom.curation.models.sizes import SIZES
from pairloom.trainer.config.recipes import recipe_settings
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.loop.learner import Learner
from pairloom.trainer.loop.memory import bytes_per_pair, plan_memory
from tests.trainer.small import (
    DECODER,
    DENSE,
    NAFLEX,
    assert_same,
    gradients,
    inputs_for,
    learner_for,
    small,
    untrained,
)

DEEP = {"model": {"vision_depth": 8, "text_depth": 8, "image_size": 64}, "augment.drop_patches": 0}
GPU = SimpleNamespace(kind="cuda", batch_multiple=1, float_precision=lambda _: "bfloat16")


def kept_bytes(learner, inputs, count):
    storages = {}

    def keep(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        learner._forward(inputs, slice(count), with_targets=True, with_losses=True)
    return sum(storage.nbytes() for storage in storages.values())


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "layers",
    [[], [DECODER], [DECODER, DENSE], [{"resolution.naflex_lengths": [90]}], [{"model.freeze": "image"}]],
)
def test_the_count_is_a_little_more_than_a_forward_pass_really_keeps(layers, precision):
    settings = small(DEEP, *layers, precision=precision)
    learner = learner_for(settings)
    inputs = inputs_for(learner, settings)
    kept = (kept_bytes(learner, inputs, 16) - kept_bytes(learner, inputs, 8)) / 8
    counted = bytes_per_pair(learner._pass, learner.student.spec.architecture, settings, learner.device)
    assert kept < counted < (3.5 if settings.model.freeze else 1.5) * kept


def test_a_backbone_is_counted_too():
    settings = small({"model.backbone": "test_resnet", "model.image_size": 128})
    learner = learner_for(settings)
    inputs = inputs_for(learner, settings)
    kept = (kept_bytes(learner, inputs, 16) - kept_bytes(learner, inputs, 8)) / 8
    assert kept < bytes_per_pair(learner._pass, learner.student.spec.architecture, settings, learner.device) < 3 * kept


def plan_of(size, gigabytes, **changes):
    settings = resolve(
        TrainSettings, recipe_settings("siglip2-b16"), {"workers": 64, "self_distillation.weight": 0}, changes
    )
    with torch.device("meta"):
        network = nn.ModuleList([Towers(SIZES[size])])
    return plan_memory(network, SIZES[size], settings, GPU, gigabytes * 10**9)


def test_a_model_is_sharded_and_its_batch_cut_only_as_far_as_the_memory_asks():
    assert plan_of("B/16", 141) == ("ddp", 512)
    assert plan_of("B/16", 80) == ("ddp", 256)
    assert plan_of("B/16", 16).parallelism == plan_of("g/16", 80).parallelism == "fsdp"
    assert plan_of("g/16", 80, activation_checkpointing=True).micro_batch > 3 * plan_of("g/16", 80).micro_batch
    assert plan_of("B/16", 16, optimizer={"kind": "shampoo"}).parallelism == "ddp"
    assert plan_of("B/16", 16, workers=1).parallelism == "ddp"
    assert plan_of("B/16", 141, parallelism="fsdp", micro_batch=7) == ("fsdp", 7)


def test_a_small_memory_changes_the_micro_batch_and_not_the_gradient():
    settings = small(DECODER, NAFLEX)
    roomy, tight = (Learner(untrained(settings), settings, Device("cpu"), memory) for memory in (10**10, 10**6))
    assert (roomy.memory_plan.micro_batch, tight.memory_plan.micro_batch) == (16, 4)
    assert_same(*(gradients(each, inputs_for(each, settings)) for each in (tight, roomy)))
