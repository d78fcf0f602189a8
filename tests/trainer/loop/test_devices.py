"""Without a GPU, torch's `meta` device stands in for one, to find tensors that are left on the host."""

from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pairloom.curation.models.devices import Device
from pairloom.trainer.loop.learner import Learner
from tests.trainer.small import DECODER, DENSE, NAFLEX, inputs_for, small, untrained

CASES = {
    "decoder and dino": [DECODER, DENSE, {"micro_batch": 8}],
    "byol": [DENSE, {"self_distillation.loss": "byol"}],
    "memory bank on naflex": [NAFLEX, {"contrastive": {"loss": "triplet", "negatives": "memory_bank"}}],
    "moco": [{"contrastive": {"loss": "softmax", "negatives": "momentum"}}],
    "distilled similarities": [{"distill.teacher": "REFERENCE"}],
    "distilled classes": [{"distill.teacher": "REFERENCE", "distill.labels": "red,blue", "distill.template": "{}"}],
}


class OneDevice(TorchDispatchMode):
    """CUDA's rule, which most of `meta`'s kernels do not hold to: only a scalar may come from the host."""

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        devices = {
            each.device.type for each in tree_leaves((arguments, options)) if torch.is_tensor(each) and each.dim()
        }
        assert len(devices) < 2, f"{operator} mixes devices"
        return operator(*arguments, **options or {})


@pytest.mark.parametrize("case", CASES)
def test_no_loss_leaves_a_tensor_on_the_host(reference, monkeypatch, case):
    # `meta` has no autocast.
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    settings = small(*CASES[case])
    settings = settings.changed({"distill.teacher": settings.distill.teacher and reference})
    device = Device("cpu")
    device.kind, device.torch = "cuda", torch.device("meta")
    learner = Learner(untrained(settings), settings, device, memory=10**10)
    inputs = inputs_for(learner, settings)
    with OneDevice():
        measures = learner.backward(inputs)
        for objective in learner.objectives.values():
            objective.after_update()
            measures |= objective.measures()
    assert {each.device.type for each in (*measures.values(), *learner.parameters.values())} == {"meta"}
