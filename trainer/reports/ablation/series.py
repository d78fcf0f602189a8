"""Runs every policy at equal steps and at equal seconds."""

import time
from collections.abc import Mapping
from contextlib import suppress
from statistics import fmean, median
from typing import Any

import numpy as np

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.progress import progress_bar
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.models.locating import model_folder
from pairloom.curation.selection.samples import Samples
from pairloom.curation.selection.shares import split_samples, usable_count
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.data.feed import fitted_selection
from pairloom.trainer.evaluation.features import load_encoder
from pairloom.trainer.reports.ablation.trials import Trial, Trials
from pairloom.trainer.reports.ablation.verdict import BASELINE, recommendation, summary

# Timings differ by as much from run to run, so a second run of nearly the same length would show nothing new.
_SAME_LENGTH = 0.05
_TIMED_PAIRS = 16


def compare_policies(trials: Trials, by_policy: Mapping[str, TrainSettings], seeds: int) -> dict[str, Any]:
    """The settings differ in their policy alone, and the baseline's are among them."""
    dataset, policies, settings = trials.dataset, list(by_policy), by_policy[BASELINE]
    # The filtering ratio is fixed here, or a shorter run would choose another and cost more for each step.
    fitted = {
        policy: own.model_copy(update={"selection": fitted_selection([dataset], own)})
        for policy, own in by_policy.items()
    }
    by_steps: dict[str, list[Trial]] = {policy: [] for policy in policies}
    by_seconds: dict[str, list[Trial]] = {policy: [] for policy in policies}

    def trial(policy: str, number: int, steps: int) -> Trial:
        result = trials.result(fitted[policy].model_copy(update={"seed": settings.seed + number, "steps": steps}))
        bar.update()
        return result

    trials.warm_up(fitted[policies[-1]])
    # Seed by seed, so that a change in the machine's load falls on all policies.
    order = [(policy, number) for number in range(seeds) for policy in policies]
    with progress_bar("Trying policies", 2 * len(order), "runs") as bar:
        for policy, number in order:
            by_steps[policy].append(trial(policy, number, settings.steps))
        budget = median(result.seconds for result in by_steps[BASELINE])
        for policy, number in order:
            steps = round(median(result.steps_within(budget) for result in by_steps[policy]))
            is_same = policy == BASELINE or abs(steps / settings.steps - 1) <= _SAME_LENGTH
            by_seconds[policy].append(trial(policy, number, settings.steps if is_same else steps))
    equal_seconds = summary(by_seconds)
    first = by_steps[BASELINE][0]
    uses_cache = any(own.selection.uses_cache for own in fitted.values())
    return {
        "dataset": dataset.url,
        "version": dataset.version,
        "validation": trials.validation,
        "held_out": settings.selection.held_out,
        "set": {"identity": first.identity, "sizes": first.sizes, "chance": fmean(first.chance.values())},
        "trials": trials.work,
        "batch_size": settings.batch_size,
        "seeds": seeds,
        "super_batches": {policy: own.selection.super_batch(own.batch_size) for policy, own in fitted.items()},
        "equal_steps": summary(by_steps),
        "equal_seconds": equal_seconds,
        "recommended": recommendation(equal_seconds),
        "reference": _reference_cost(dataset, settings) if uses_cache else None,
    }


def _reference_cost(dataset: Dataset, settings: TrainSettings) -> dict[str, Any]:
    """What embedding the dataset takes on this machine, from a few pairs. Unknown if the model is not at hand."""
    pinned, seconds = dataset.manifest.reference, None
    assert pinned
    spans, _ = split_samples(dataset, settings.selection)
    samples = Samples(dataset, spans[:1], settings.selection, with_embeddings=False)
    pairs = samples.offer(np.arange(_TIMED_PAIRS) % len(samples), np.random.default_rng(0)).pairs
    with suppress(PairloomError):
        encoder = load_encoder(model_folder(pinned.model, pinned.revision), "auto", "auto")
        jpegs, texts = dataset.jpegs(pairs), pairs["text"].to_pylist()
        encoder.jpegs(jpegs[:1]), encoder.texts(texts[:1])
        started = time.perf_counter()
        encoder.jpegs(jpegs)
        halfway = time.perf_counter()
        encoder.texts(texts)
        text_count = usable_count([dataset], settings.selection) * samples.text_count / len(samples)
        seconds = ((halfway - started) * len(dataset) + (time.perf_counter() - halfway) * text_count) / _TIMED_PAIRS
    return {"model": pinned.model, "seconds": seconds}
