import math

import numpy as np
import pytest
import torch
import torch.distributed as dist

from pairloom.curation.models.devices import Device
from pairloom.trainer.augmentation import Inputs
from pairloom.trainer.learner import Learner
from pairloom.trainer.losses import sigmoid_loss
from pairloom.trainer.optimizer import is_kernel, learning_rate
from pairloom.trainer.settings import OptimizerSettings
from pairloom.trainer.students import fitted_tokenizer, initial_model
from tests.trainer.small import small


def batch(size=32):
    rng = np.random.default_rng(0)
    patches = rng.random((size, 16)).argsort(1)[:, :6]
    return Inputs(rng.integers(0, 256, (size, 32, 32, 3), np.uint8), rng.integers(0, 258, (size, 12)), patches)


def gradients(dataset, inputs, **changes):
    settings = small(**changes)
    learner = Learner(initial_model(settings.model, dataset, 0), settings, Device("cpu"))
    loss = learner.backward(inputs)
    return {"loss": loss} | {name: value.grad for name, value in learner.towers.named_parameters()}


def test_loss_and_gradient_match_the_formula():
    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((5, 4), (5, 4), (), ())]
    images, texts, log_scale, bias = inputs
    plain = sum(
        torch.log(1 + torch.exp((-1 if i == j else 1) * (log_scale.exp() * images[i] @ texts[j] + bias)))
        for i in range(5)
        for j in range(5)
    )
    loss = sigmoid_loss(*inputs)
    torch.testing.assert_close(loss, plain / 5)
    torch.testing.assert_close(torch.autograd.grad(loss, inputs), torch.autograd.grad(plain / 5, inputs))


def test_a_new_model_starts_at_the_papers_temperature_and_bias(embedded):
    towers = initial_model(small().model, embedded, 0).towers
    loss = sigmoid_loss(torch.eye(16)[:8], torch.eye(16)[8:], towers.logit_scale, towers.logit_bias)
    assert towers.logit_scale.exp().item() == pytest.approx(10)
    assert loss.item() == pytest.approx(10 + 4.54e-5 * 8, abs=1e-5)


def test_only_kernels_are_decayed(embedded):
    towers = initial_model(small().model, embedded, 0).towers
    spared = {name for name, value in towers.named_parameters() if value.dim() > 1 and not is_kernel(name, value)}
    assert spared == {
        "visual.trunk.pos_embed",
        "visual.trunk.attn_pool.latent",
        "text.positional_embedding",
        "text.token_embedding.weight",
    }


@pytest.mark.parametrize("steps", [1, 2, 10, 1000])
def test_schedule_warms_up_then_decays_for_any_length(steps):
    rates = [learning_rate(step, steps, OptimizerSettings(warmup=0.1)) for step in range(1, steps + 1)]
    peak = math.ceil(steps / 10)
    assert rates[:peak] == sorted(rates[:peak]) and rates[peak:] == sorted(rates[peak:], reverse=True)
    assert rates[peak - 1] == pytest.approx(1e-3) and min(rates) > 0
    assert steps < 1000 or rates[-1] < 1e-8


@pytest.mark.parametrize("micro_batch", [8, 5])
def test_micro_batches_give_the_whole_batchs_gradient(embedded, micro_batch):
    whole = gradients(embedded, batch())
    torch.testing.assert_close(gradients(embedded, batch(), micro_batch=micro_batch), whole, atol=1e-5, rtol=1e-4)


def test_two_ranks_give_the_gradient_of_one(embedded, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(as_one_of_two_ranks, (embedded, tmp_path), nprocs=2)
    for rank in range(2):
        torch.testing.assert_close(
            torch.load(tmp_path / f"{rank}.pt"), gradients(embedded, batch()), atol=1e-5, rtol=1e-4
        )


def as_one_of_two_ranks(rank, dataset, folder):
    dist.init_process_group("gloo", init_method=f"file://{folder}/rendezvous", rank=rank, world_size=2)
    torch.save(gradients(dataset, batch().rows(16 * rank, 16 * rank + 16)), folder / f"{rank}.pt")
    dist.destroy_process_group()


def test_fitted_tokenizer_is_bounded_and_loses_no_script():
    tokenizer = fitted_tokenizer(iter([f"word{number} 単語{number}" for number in range(500)] * 2), 400)
    assert tokenizer.get_vocab_size() == 400
    assert tokenizer.decode(tokenizer.encode("कुल สวัสดี").ids).strip() == "कुल สวัสดี"
