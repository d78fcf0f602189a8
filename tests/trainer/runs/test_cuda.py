"""Copies beside the step and the choice of a micro-batch, on a real GPU."""

import copy
import gc

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed as dist

from pairloom.curation.core.store import Store
from pairloom.curation.models.devices import Device
from pairloom.trainer.loop.background import Refresher, Saver
from pairloom.trainer.loop.learner import Learner
from pairloom.trainer.model.state import State
from pairloom.trainer.runs.checkpoints import Checkpoints
from tests.trainer.small import DECODER, DENSE, inputs_for, learner_for, small, untrained

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
ON_GPU = {"device": "cuda", "precision": "bfloat16", "augment.drop_patches": 0}
B16 = {"model": {"width": 768, "heads": 12, "vision_depth": 12, "text_depth": 12, "image_size": 256, "patch_size": 16}}
LOSSES = {
    "sigmoid": {},
    "decoder": {"decoder.weight": 1},
    "dense": {"decoder.weight": 1, "self_distillation.weight": 0.25},
    "naflex": {"resolution.naflex_lengths": [576]},
    "recomputed": {"decoder.weight": 1, "activation_checkpointing": True},
    "float32": {"precision": "float32"},
}


def tensors_of(state):
    return state.weights, state.objectives, state.optimizer


def test_a_checkpoint_and_a_refresh_hold_their_own_step_though_training_goes_on(tmp_path):
    settings = small(DECODER, DENSE, ON_GPU, {"model.width": 512, "model.vision_depth": 4})
    learner, checkpoints = learner_for(settings), Checkpoints(Store(tmp_path))
    inputs, saver, refresher = inputs_for(learner, settings), Saver(checkpoints), Refresher()
    for step in (1, 2):
        learner.update(inputs, 1e-3)
        expected = copy.deepcopy(learner.state())
        # The copies must wait for work that is still queued.
        torch.cuda._sleep(200_000_000)
        learner.parameters["logit_bias"].data += 1
        expected.weights["logit_bias"] += 1
        saver.start(step, 0.0, learner, {}, None)
        weights = refresher.start(learner, lambda _: None)
        for _ in range(2):
            learner.update(inputs, 1e-3)
        saver.wait()
        resumed = learner_for(settings, State.parse(checkpoints.at(step).files))
        torch.testing.assert_close(tensors_of(resumed.state()), tensors_of(expected), atol=0, rtol=0)
        torch.testing.assert_close(safetensors.torch.load(bytes(weights.result())), expected.weights, atol=0, rtol=0)
    assert np.isfinite(resumed.update(inputs, 1e-3)["loss"])


@pytest.fixture(scope="module")
def large():
    return untrained(small(B16, {"model.context_length": 64}))


@pytest.mark.parametrize("losses", LOSSES)
def test_the_chosen_micro_batch_fits_and_wastes_little(large, losses):
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    device, rows = Device("cuda"), 2048 if losses == "recomputed" else 512
    memory = min(device.memory, 24 * 10**9)
    settings = small(B16, ON_GPU, LOSSES[losses])
    learner = Learner(large.adapted(settings), settings.changed({"batch_size": rows}), device, memory)
    sixteen = inputs_for(learner, settings)
    inputs = {name: np.concatenate([array] * (rows // 16)) for name, array in sixteen.items()}
    torch.cuda.set_per_process_memory_fraction(memory / device.memory)
    try:
        for _ in range(2):
            learner.update(inputs, 1e-5)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    used = torch.cuda.max_memory_allocated() / memory
    print(f"{losses}: micro_batch={learner.memory_plan.micro_batch} filled {used:.0%} of {memory / 1e9:.0f} GB")
    assert learner.memory_plan.micro_batch < rows and 0.35 < used < 0.95


def test_fsdp_in_mixed_precision_trains_saves_and_resumes_over_nccl(tmp_path, monkeypatch):
    """With one GPU, the mesh has one rank."""
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(name, "lo")
    settings, checkpoints = small(DECODER, DENSE, ON_GPU, parallelism="fsdp"), Checkpoints(Store(tmp_path))
    plain = learner_for(settings)
    inputs = inputs_for(plain, settings)
    expected = [plain.update(inputs, 1e-4)["loss"] for _ in range(2)]
    dist.init_process_group("nccl", init_method=f"file://{tmp_path}/rendezvous", rank=0, world_size=1)
    try:
        learner, saver = learner_for(settings), Saver(checkpoints)
        assert hasattr(learner.parameters["text.token_embedding.weight"], "to_local")
        losses = [learner.update(inputs, 1e-4)["loss"]]
        saver.start(1, 0.0, learner, {}, None)
        saver.wait()
        losses.append(learner_for(settings, State.parse(checkpoints.at(1).files)).update(inputs, 1e-4)["loss"])
    finally:
        dist.destroy_process_group()
    assert losses == pytest.approx(expected, rel=0.03)
