"""Each loss against a slow statement of its formula, in value and gradient."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.nn.functional import cross_entropy, normalize

from pairloom.trainer.data.raw_batch import Draws, RawBatch
from pairloom.trainer.model.decoder import CAPTION, GROUNDED, MASK, REFERRING, Vocabulary
from pairloom.trainer.objectives.blockwise import sigmoid_loss, vocabulary_loss
from pairloom.trainer.objectives.locca import drawn_regions
from tests.trainer.small import DECODER, DENSE, NAFLEX, assert_same, gradients, inputs_for, learner_for, small

ALONE = {"contrastive.weight": 0, "batch_size": 6}


def randoms(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def assert_same_function(fast, plain, variables):
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(torch.autograd.grad(3 * fast, variables), torch.autograd.grad(3 * plain, variables))


def tensors(inputs):
    return {name: torch.from_numpy(array) for name, array in inputs.items()}


def assert_learner_minimises(learner, inputs, plain):
    found = torch.autograd.grad(plain, list(learner.parameters.values()), allow_unused=True)
    expected = {name: value for name, value in zip(learner.parameters, found, strict=True) if value is not None}
    actual = {name: value for name, value in gradients(learner, inputs).items() if not name.startswith("loss_")}
    assert_same(actual, expected | {"loss": plain.detach()})


@pytest.mark.parametrize("block", [2, 5, 99])
def test_sigmoid_loss(block):
    images, texts, log_scale, bias = variables = randoms((5, 4), (5, 4), (), ())
    plain = sum(
        torch.log(1 + torch.exp((-1 if i == j else 1) * (log_scale.exp() * images[i] @ texts[j] + bias)))
        for i in range(5)
        for j in range(5)
    )
    assert_same_function(sigmoid_loss(*variables, block), plain / 5, variables)


@pytest.mark.parametrize("block", [1, 6, 99])
def test_vocabulary_loss(block):
    states, table = variables = randoms((3, 5, 4), (11, 4))
    targets, shares = torch.randint(11, (3, 5)), torch.rand(3, 5, dtype=torch.float64)
    plain = (cross_entropy((states @ table.T).transpose(1, 2), targets, reduction="none") * shares).sum()
    assert_same_function(vocabulary_loss(states, table, targets, shares, block), plain, variables)


@pytest.mark.parametrize("negatives", ["batch", "memory_bank", "momentum"])
@pytest.mark.parametrize("loss", ["sigmoid", "softmax", "triplet"])
def test_contrastive_losses(loss, negatives):
    settings = small(contrastive={"loss": loss, "negatives": negatives, "queue": 20, "momentum": 0.75})
    learner, average = learner_for(settings), learner_for(settings).student.network.requires_grad_(False)
    first, second = (inputs_for(learner, settings, step) for step in (1, 2))
    queued = average(tensors(first))
    learner.update(first, 1e-2)
    for kept, current in zip(average.parameters(), learner.student.network.parameters(), strict=True):
        kept.copy_(0.75 * kept + 0.25 * current.detach())

    queries, model = learner.student.network(tensors(second)), learner.student.model
    keys, scale, terms = average(tensors(second)) if negatives == "momentum" else queries, model.logit_scale.exp(), []
    for side, other in (("image", "text"), ("text", "image")):
        if negatives == "memory_bank":
            old, new = queued[other], keys[other]
            queued[other] = normalize((old - old.mean(0)) / old.std(0) * new.std(0) + new.mean(0))
        for row, query in enumerate(queries[side]):
            others = [key for n, key in enumerate(keys[other]) if n != row]
            if negatives != "batch":
                # Row 10 of the first batch is the sample in row 0 of the second.
                others += [key for n, key in enumerate(queued[other]) if n != row + 10]
            positive, negative = query @ keys[other][row], torch.stack(others) @ query
            if loss == "sigmoid":
                signed = torch.cat([-(scale * positive + model.logit_bias)[None], scale * negative + model.logit_bias])
                terms.append(signed.exp().log1p().sum())
            elif loss == "softmax":
                terms.append(
                    -((scale * positive).exp() / ((scale * positive).exp() + (scale * negative).exp().sum())).log()
                )
            else:
                terms.append(sum(max(0, each - positive + 0.2) for each in negative))
    assert_learner_minimises(learner, second, sum(terms) / len(terms))


@pytest.mark.parametrize("layer", [{}, NAFLEX])
def test_locca_loss_is_that_of_predicting_one_token_at_a_time(layer):
    settings = small(DECODER, ALONE, layer)
    learner = learner_for(settings)
    made, decoder = inputs_for(learner, settings), learner.objectives["locca"].decoder
    inputs, vocabulary, total = tensors(made), Vocabulary(learner.student.spec, settings.decoder), 0
    assert set(made["parallel"]) == {True, False} and set(made["referring_share"].sum(1).round(3)) == {0, 1}
    tokens, valid = learner.student.model.visual.patches(inputs["pixels"], kept=inputs["kept"])
    for row in range(6):
        seen = tokens[row][None] if valid is None else tokens[row][valid[row]][None]
        tasks = {"caption": CAPTION} | (
            {"referring": REFERRING, "grounded": GROUNDED} if made["referring_share"][row].any() else {}
        )
        for name, task in tasks.items():
            target, terms = inputs[f"{name}_target"][row], []
            for place in target.nonzero()[:, 0]:
                if name == "caption" and made["parallel"][row]:
                    masks = torch.full((1, len(target)), vocabulary.special(MASK))
                    state = decoder([masks], seen, None, torch.tensor([True]))[0, place]
                else:
                    prefix = torch.tensor([[vocabulary.special(task), *target[:place]]])
                    state = decoder([prefix], seen, None)[0, -1]
                terms.append(-decoder.head(state).log_softmax(0)[target[place]])
            total += sum(terms) / len(terms) / 6
    assert_learner_minimises(learner, made, total)


def test_a_region_is_drawn_only_if_most_of_it_is_in_view():
    regions = [{"phrase": "left", "box": [0.0, 0.2, 0.3, 0.4]}, {"phrase": "right", "box": [0.6, 0.2, 0.9, 0.4]}]
    windows = np.array([[0.4, 0, 1, 1], [0.5, 0, 0.1, 0.5], [0.25, 0, 0.65, 1], [0, 0, 1, 1]])
    pairs, settings = pa.table({"regions": [regions, regions, regions, []]}), small(batch_size=4)
    phrases, boxes, found = drawn_regions(RawBatch(settings, pairs, [], Draws(settings, 1, 0), windows, None))
    assert phrases == ["right", "left", "", ""] and found.tolist() == [True, True, False, False]
    np.testing.assert_allclose(boxes[:2], [[1 / 3, 0.2, 5 / 6, 0.4], [0.5, 0.4, 1, 0.8]])


@pytest.mark.parametrize("loss", ["dino", "byol"])
def test_dense_losses_and_their_moving_averages(loss):
    settings = small(DENSE, ALONE, {"self_distillation": {"loss": loss, "momentum": 0.75}})
    learner = learner_for(settings)
    dense, tower = learner.objectives["self_distillation"], learner.student.model.visual
    first, second = (inputs_for(learner, settings, step) for step in (1, 2))

    def output(head, features, is_student):
        projected = head.projection(features)
        if loss == "dino":
            return normalize(projected, dim=-1) @ normalize(head.prototypes.weight).T
        return head.predictor(projected) if is_student else projected

    def taught(inputs):
        patches = dense.teacher.patches(inputs["global_view"]).tokens[inputs["masked"]]
        features = {"local": dense.teacher(inputs["global_view"]), "masked": patches}
        return {name: output(dense.teacher_heads[name], each, False) for name, each in features.items()}

    def distance(name, features, target):
        guess = output(dense.heads[name], features, True)
        if loss == "byol":
            return 2 - 2 * torch.cosine_similarity(guess, target, 0)
        return -(((target - centres[name]) / 0.04).softmax(0) * (guess / 0.1).softmax(0).log()).sum()

    centres = {name: 0.1 * each.mean(0) for name, each in taught(tensors(first)).items()}
    before = {name: value.clone() for name, value in tower.state_dict().items()}
    learner.update(first, 1e-2)
    assert_same(dense.teacher.state_dict(), {n: 0.75 * before[n] + 0.25 * now for n, now in tower.state_dict().items()})

    inputs = tensors(second)
    targets = taught(inputs)
    assert inputs["masked"].sum(1).tolist() == [8] * 6 and inputs["local_views"].shape == (6, 2, 16, 16, 3)
    local = [
        distance("local", features, target)
        for views, target in zip(inputs["local_views"], targets["local"], strict=True)
        for features in tower(views)
    ]
    guessed = tower.patches(inputs["global_view"], masked=inputs["masked"], mask_token=dense.mask_token).tokens
    masked = [distance("masked", *pair) for pair in zip(guessed[inputs["masked"]], targets["masked"], strict=True)]
    assert_learner_minimises(learner, second, 0.5 * (sum(local) / len(local) + 0.25 * sum(masked) / len(masked)))
