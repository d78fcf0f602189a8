import copy
from functools import partial

import numpy as np
import pytest
import torch
import torch.distributed as dist

from pairloom.trainer.model.initialization import fitted_tokenizer, untrained_model
from pairloom.trainer.objectives.blockwise import sigmoid_loss
from pairloom.trainer.optim.optimizer import is_kernel
from tests.trainer.small import (
    DECODER,
    DENSE,
    NAFLEX,
    after_an_update,
    assert_same,
    gradients,
    inputs_for,
    learner_for,
    small,
    untrained,
)

MOCO = {"contrastive": {"loss": "softmax", "negatives": "momentum", "queue": 24}}
SPREAD_CASES = {"every loss": [DECODER, DENSE], "moco on naflex": [MOCO, NAFLEX, {"model.freeze": "text"}]}


@pytest.fixture(scope="module")
def on_one_rank():
    return {name: after_an_update(small(*layers)) for name, layers in SPREAD_CASES.items()}


def test_a_new_model_starts_at_the_papers_temperature_and_bias():
    towers = untrained_model(small().model, iter([]), 0).towers()
    loss = sigmoid_loss(torch.eye(16)[:8], torch.eye(16)[8:], towers.logit_scale, towers.logit_bias)
    assert towers.logit_scale.exp().item() == pytest.approx(10)
    assert loss.item() == pytest.approx(10 + 4.54e-5 * 8, abs=1e-5)


def test_only_kernels_are_decayed():
    parameters = learner_for(small(DECODER)).parameters
    assert {name for name, value in parameters.items() if value.dim() > 1 and not is_kernel(name, value)} == {
        "visual.trunk.pos_embed",
        "visual.trunk.attn_pool.latent",
        "text.positional_embedding",
        "text.token_embedding.weight",
        "objectives.locca.decoder.positions",
        "objectives.locca.decoder.token_embedding.weight",
    }


@pytest.mark.parametrize("case", SPREAD_CASES)
@pytest.mark.parametrize("changes", [{"micro_batch": 4}, {"micro_batch": 7, "activation_checkpointing": True}])
def test_micro_batches_and_recomputing_give_the_whole_batchs_gradient(on_one_rank, case, changes):
    assert_same(after_an_update(small(*SPREAD_CASES[case], changes)), on_one_rank[case])


def test_four_accumulated_batches_of_8_give_the_gradient_of_one_of_32():
    whole, accumulating = (learner_for(small(batch_size=32, micro_batch=size)) for size in (None, 8))
    halves = [inputs_for(whole, small(), step) for step in (1, 5)]
    inputs = {name: np.concatenate([half[name] for half in halves]) for name in halves[0]}
    expected = gradients(whole, inputs)
    assert expected["logit_scale"] != 0 != expected["logit_bias"]
    assert_same(gradients(accumulating, inputs), expected)


def test_layers_compile_whole_and_keep_their_gradients(monkeypatch):
    # Generating code would take a minute; tracing is the part that depends on us.
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager", fullgraph=True))
    plain, compiled = (learner_for(small(DECODER, NAFLEX, compile=flag)) for flag in (False, True))
    inputs = inputs_for(plain, small(DECODER, NAFLEX))
    assert_same(gradients(compiled, inputs), gradients(plain, inputs))


def test_two_ranks_give_the_gradients_and_the_checkpoint_of_one(on_one_rank, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(as_one_of_two_ranks, (tmp_path,), nprocs=2)
    assert {"logit_scale", "logit_bias"} <= on_one_rank["every loss"].keys()
    # The losses are among them: both ranks see the whole batch's, so they cannot disagree on stopping.
    for rank in range(2):
        results = torch.load(tmp_path / f"{rank}.pt")
        assert len(results) == 8
        for (case, *_), result in results.items():
            assert_same(result, on_one_rank[case])


def as_one_of_two_ranks(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/rendezvous", rank=rank, world_size=2)
    results = {
        (case, parallelism, size): after_an_update(
            small(*layers, workers=2, parallelism=parallelism, micro_batch=size, activation_checkpointing=bool(size)),
            rank,
        )
        for case, layers in SPREAD_CASES.items()
        for parallelism in ("ddp", "fsdp")
        for size in (None, 5)
    }
    torch.save(results, folder / f"{rank}.pt")

    mixed = small(DECODER, DENSE, workers=2, precision="bfloat16")
    whole, sharded = (learner_for(mixed.changed({"parallelism": kind})) for kind in ("ddp", "fsdp"))
    seen, block = [], sharded.student.model.visual.blocks[0]
    block.norm1.register_forward_hook(lambda norm, *_: seen.append(norm.weight.dtype))
    expected, found = (gradients(each, inputs_for(each, mixed, 1, rank)) for each in (whole, sharded))
    assert set(seen) == {torch.bfloat16} and {value.dtype for value in found.values()} == {torch.float32}
    expected, found = (torch.cat([value.flatten() for value in each.values()]) for each in (expected, found))
    assert (found - expected).norm() < 0.05 * expected.norm()
    dist.destroy_process_group()


@pytest.mark.parametrize(("tower", "prefix"), [("image", "visual."), ("text", "text.")])
def test_a_frozen_tower_stays_as_it_was_while_all_else_moves(tower, prefix):
    settings = small({"model.freeze": tower})
    before, learner = untrained(settings).weights, learner_for(settings)
    learner.update(inputs_for(learner, settings), 1e-3)
    unchanged = {name for name, value in learner.weights().items() if torch.equal(value, before[name])}
    assert unchanged == {name for name in before if name.startswith(prefix)}


def test_an_update_is_that_of_plain_adamw_after_clipping():
    settings = small({"optimizer.clip_norm": 0.5, "micro_batch": 8})
    learner = learner_for(settings)
    plain = {name: torch.nn.Parameter(value.detach().clone()) for name, value in learner.parameters.items()}
    groups = [{"params": [value], "weight_decay": 0.1 * is_kernel(name, value)} for name, value in plain.items()]
    optimizer = torch.optim.AdamW(groups, lr=1e-2, betas=(0.9, 0.95))
    for step in (1, 2, 3):
        inputs = inputs_for(learner, settings, step)
        # Rows that only earlier steps used must go on moving, also after a restart.
        inputs["tokens"] = inputs["tokens"] % 9 + 9 * step
        learner = learner_for(settings, learner.state()) if step == 3 else learner
        found = gradients(learner_for(settings, copy.deepcopy(learner.state())), inputs)
        for name, value in plain.items():
            value.grad = found[name]
        norm = torch.nn.utils.clip_grad_norm_(plain.values(), 0.5)
        optimizer.step()
        assert learner.update(inputs, 1e-2)["gradient_norm"] == pytest.approx(norm.item(), rel=1e-4)
    assert_same(learner.parameters, plain)


def test_fitted_tokenizer_is_bounded_and_loses_no_script():
    tokenizer = fitted_tokenizer(iter([f"word{number} 単語{number}" for number in range(500)] * 2), 400)
    assert tokenizer.get_vocab_size() == 400
    assert tokenizer.decode(tokenizer.encode("कुल สวัสดี").ids).strip() == "कुल สวัสดี"
