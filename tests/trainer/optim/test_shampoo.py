import heavyball
import pytest
import safetensors.torch
import torch
from torch import nn

from pairloom.curation.models.devices import Device
from pairloom.trainer.config.settings import OptimizerSettings
from pairloom.trainer.distributed.parallel import gathered
from pairloom.trainer.optim.optimizer import build_optimizer, load_optimizer_state, optimizer_state


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 6, 3), nn.Flatten(), nn.Linear(24, 24), nn.Tanh(), nn.Linear(24, 24))


def shampoo(model):
    return build_optimizer(dict(model.named_parameters()), OptimizerSettings(kind="shampoo"), Device("cpu"))


def train(model, optimizers, steps):
    for step in steps:
        images = torch.randn(16, 3, 4, 4, generator=torch.Generator().manual_seed(step))
        (model(images) - images.flatten(1)[:, :24]).square().mean().backward()
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = 0.01
            optimizer.step()
        model.zero_grad()


def test_kernels_get_the_librarys_shampoo_and_the_rest_adam():
    ours, plain = network(), network()
    train(ours, [shampoo(ours)], range(10))
    kernels, biases = ([each for each in plain.parameters() if (each.dim() > 1) == kind] for kind in (True, False))
    library = heavyball.KLShampoo(kernels, lr=0.01, weight_decay=0.1, precondition_frequency=8, dampening=0.0)
    train(plain, [library, torch.optim.AdamW(biases, betas=(0.9, 0.95), weight_decay=0)], range(10))
    torch.testing.assert_close(ours.state_dict(), plain.state_dict(), atol=1e-3, rtol=0)
    assert (ours[2].weight - network()[2].weight).abs().max() > 0.01


@pytest.mark.parametrize("stop", [0, 1, 5, 8, 11])
def test_state_goes_through_safetensors_and_resumes_exactly(stop, monkeypatch):
    monkeypatch.setattr("pairloom.trainer.optim.shampoo._BLOCK_SIDE", 16)
    unbroken, resumed = network(), network()
    train(unbroken, [shampoo(unbroken)], range(20))
    train(resumed, [first := shampoo(resumed)], range(stop))
    stored = safetensors.torch.save(gathered(optimizer_state(first)))
    load_optimizer_state(second := shampoo(resumed), safetensors.torch.load(stored))
    train(resumed, [second], range(stop, 20))
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)
