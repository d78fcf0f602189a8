import math
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pairloom.curation.core.config import resolve
from pairloom.curation.core.errors import UsageError
from pairloom.trainer.config.recipes import RECIPES
from pairloom.trainer.config.settings import OptimizerSettings, TrainSettings
from pairloom.trainer.loop.phases import phases_of
from pairloom.trainer.optim.schedule import learning_rate


def phases(recipe, **changes):
    return {phase.name: phase for phase in phases_of(resolve(TrainSettings, RECIPES[recipe], changes))}


@pytest.mark.parametrize("steps", [1, 2, 10, 1000])
def test_schedule_warms_up_then_decays_for_any_length(steps):
    rates = [learning_rate(step, steps, OptimizerSettings(warmup=0.1)) for step in range(1, steps + 1)]
    peak = math.ceil(steps / 10)
    assert rates[:peak] == sorted(rates[:peak]) and rates[peak:] == sorted(rates[peak:], reverse=True)
    assert rates[peak - 1] == pytest.approx(1e-3) and min(rates) > 0
    assert steps < 1000 or rates[-1] < 1e-8


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.sampled_from(list(RECIPES)), st.integers(1, 60))
def test_every_recipe_scales_to_any_number_of_steps(recipe, steps):
    found = list(phases(recipe, steps=steps).values())
    assert [0, *(phase.last_step for phase in found)] == [*(phase.before for phase in found), steps]
    assert len({phase.settings.seed for phase in found}) == len(found)
    assert all(phase.rate(step + 1) > 0 for phase in found for step in range(phase.settings.steps))


def test_the_base_recipe_has_the_papers_phases():
    found = phases("siglip2-b16")
    billions = [phase.last_step * phase.settings.batch_size / 1e9 for phase in found.values()]
    assert billions == pytest.approx([32, 38, 40, 44], rel=1e-4)
    assert [
        (own.decoder.weight, own.self_distillation.weight, own.resolution.image_size, own.selection.policy)
        for own in (phase.settings for phase in found.values())
    ] == [(1, 0, None, "uniform"), (1, 0.25, None, "uniform"), (1, 0.25, 224, "uniform"), (0, 0, 224, "learnability")]
    assert found["pretraining"].rate(20_000) == pytest.approx(1e-3, rel=1e-3)
    for earlier, later in pairwise(list(found.values())[:3]):
        assert later.rate(1) == pytest.approx(earlier.rate(earlier.settings.steps), rel=1e-3)
    assert found["finetuning"].rate(2000) == pytest.approx(1e-5, rel=1e-3)
    assert found["finetuning"].settings.optimizer.weight_decay == 0


def test_naflex_stretches_the_last_tenth_and_drops_the_dense_losses():
    found, plain = phases("siglip2-b16-naflex", steps=1275), OptimizerSettings(warmup=0.01638)
    assert [phase.last_step for phase in found.values()] == [800, 900, 1275]
    assert found["resolution"].settings.self_distillation.weight == 0
    assert found["resolution"].rate(150) == pytest.approx(learning_rate(940, 1000, plain))


def test_dense_losses_cannot_start_within_the_resolution_phase():
    with pytest.raises(UsageError, match=r"is after resolution\.start"):
        phases("siglip2-tiny", **{"self_distillation.start": 0.99})
