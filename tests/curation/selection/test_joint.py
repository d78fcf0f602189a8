import numpy as np
import pytest
import torch

from pairloom.curation.selection import joint
from pairloom.curation.selection.settings import SelectionSettings
from tests.curation.selection.vectors import embedded

CPU = torch.device("cpu")


def halves(model):
    return [model.rows(slice(2)), model.rows(slice(2, None))] if model else []


def choose(student, reference, settings, batch_size, rng, device):
    """Without language quotas, as in the paper."""
    groups = np.zeros(len((student or reference).image_BD), int)
    return joint.choose(halves(student), halves(reference), groups, np.array([batch_size]), settings, rng, device)


def loss_matrix(model):
    signs = 2 * np.eye(len(model.image_BD)) - 1
    return np.log1p(np.exp(-signs * (model.scale * model.image_BD.astype(float) @ model.text_BD.T + model.bias)))


def as_the_paper_states_it(scores, sizes, gain, rng):
    chosen = []
    for size in sizes:
        noise = rng.gumbel(size=len(scores))
        gains = {
            i: scores[i, i] + sum(scores[i, j] + scores[j, i] for j in chosen)
            for i in range(len(scores))
            if i not in chosen
        }
        chosen += sorted(gains, key=lambda i: -(gain * gains[i] + noise[i]))[:size]
    return chosen


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("policy", ["learnability", "easy_reference", "hard_learner"])
def test_blockwise_choice_equals_the_plain_statement(policy, seed, monkeypatch):
    monkeypatch.setattr(joint, "_BLOCK", 7)
    settings = SelectionSettings(policy=policy, chunks=4, gain=2)
    student = embedded(seed, 40) if settings.uses_student else None
    reference = embedded(seed + 100, 40, scale=20, bias=-9) if settings.uses_reference else None
    scores = (loss_matrix(student) if student else 0) - (loss_matrix(reference) if reference else 0)
    rows, _ = choose(student, reference, settings, 14, np.random.default_rng(seed), CPU)
    assert rows.tolist() == as_the_paper_states_it(scores, [4, 4, 3, 3], 2, np.random.default_rng(seed))


def test_draws_follow_the_softmax_of_the_scores():
    student, settings = embedded(0, 4, agreement=0.1), SelectionSettings(policy="hard_learner", gain=0.3)
    rng = np.random.default_rng(0)
    drawn = [choose(student, None, settings, 1, rng, CPU)[0][0] for _ in range(4000)]
    weights = np.exp(0.3 * np.diag(loss_matrix(student)))
    np.testing.assert_allclose(np.bincount(drawn, minlength=4) / 4000, weights / weights.sum(), atol=0.03)


@pytest.mark.parametrize("policy", ["learnability", "easy_reference", "static"])
def test_wrong_captions_are_passed_over(policy):
    is_right = np.arange(200) % 2 == 0
    settings = SelectionSettings(policy=policy, chunks=1)
    student = embedded(1, 200, agreement=0, scale=1) if settings.uses_student else None
    rows, _ = choose(
        student, embedded(2, 200, agreement=is_right * 1.0, bias=-8), settings, 50, np.random.default_rng(0), CPU
    )
    assert is_right[rows].mean() >= 0.9


@pytest.mark.parametrize(("batch_size", "chunks"), [(1, 16), (5, 16), (30, 7), (30, 1)])
def test_any_batch_size_is_filled_without_repeats(batch_size, chunks):
    settings = SelectionSettings(chunks=chunks, gain=1000)
    rows, scores = choose(embedded(0, 30), embedded(1, 30), settings, batch_size, np.random.default_rng(0), CPU)
    assert len(set(rows)) == len(scores) == batch_size


@pytest.mark.parametrize("policy", ["learnability", "easy_reference", "static"])
def test_quotas_hold_against_a_reference_that_prefers_one_language(policy):
    groups, settings = np.arange(300) % 3, SelectionSettings(policy=policy, chunks=7)
    reference = embedded(2, 300, agreement=np.where(groups == 0, 1.0, 0.2))
    student = embedded(1, 300, agreement=0, scale=1) if settings.uses_student else None
    free, _ = choose(student, reference, settings, 60, np.random.default_rng(0), CPU)
    held, _ = joint.choose(
        halves(student), halves(reference), groups, np.array([5, 25, 30]), settings, np.random.default_rng(0), CPU
    )
    assert np.bincount(groups[free])[0] >= 30
    assert np.bincount(groups[held]).tolist() == [5, 25, 30]
