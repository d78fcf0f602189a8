"""What all ranks and scorers of a run share, found from one look at a sample of the dataset."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.selection.embedded import embedded
from pairloom.curation.selection.mixture import Mixture
from pairloom.curation.selection.order import Pool
from pairloom.curation.selection.samples import Offer, Samples, concatenated
from pairloom.curation.selection.screen import Screen
from pairloom.curation.selection.settings import SelectionSettings
from pairloom.curation.selection.shares import Span, check_size, portions, split_samples

# The most rows of a batch for one lane, which is what one accelerator has of a large batch.
_LANE_ROWS = 512
_SURVEYED_PARTS, _SURVEYED_AT_ONCE, _SURVEYED_PAIRS, _SURVEYED_LIVE = 32, 4, 4096, 768
_MOST_OFFERED_PER_CANDIDATE = 16
_SPARE_DEVIATIONS = 2


@dataclass(frozen=True, kw_only=True)
class ScoringJob:
    dataset: Dataset
    settings: SelectionSettings
    batch_size: int
    steps: int
    ranks: int
    seed: int
    student: Callable[[Any, Device], Encoder] | None = None
    """Makes the student from its weights, unless the scorers are handed one."""
    reference: Callable[[Device], Encoder] | None = None
    """Makes the reference, if the scorers run it themselves."""
    device: str = "cpu"


@dataclass(frozen=True)
class ScoringPlan:
    job: ScoringJob
    pool: Pool
    candidates: list[int]
    """How many pairs of the super-batch each lane gives."""
    mixture: Mixture
    screen: Screen | None

    @property
    def lanes_per_scorer(self) -> int:
        return len(self.candidates) // self.job.settings.scorers


def plan_scoring(job: ScoringJob) -> ScoringPlan:
    settings = job.settings
    check_size(job.dataset, settings, job.batch_size)
    scorers, (spans, _) = settings.actors or 1, split_samples(job.dataset, settings)
    lanes = scorers * math.ceil(job.batch_size / scorers / _LANE_ROWS)
    total = sum(span.size for span in spans)
    candidates = min(total, settings.super_batch(job.batch_size))
    mixture, screen, growth = Mixture(), None, 1.0
    if settings.policy != "uniform" or settings.languages:
        pairs, reference = _survey(job, spans)
        mixture = Mixture.of(settings, pairs["lang"].to_pylist())
        if settings.screens and job.reference:
            pairs, model = pairs.slice(0, _SURVEYED_LIVE), job.reference(Device(job.device))
            reference = embedded(model, model.preprocessor.pixels(job.dataset.jpegs(pairs)), pairs)
        passes = np.ones(len(pairs), bool)
        if settings.screens:
            assert reference
            if screen := Screen.calibrated(reference):
                passes = screen.fits(reference) >= screen.cut
        growth = _growth(mixture, mixture.groups(pairs["lang"]), passes, candidates / lanes)
    offered = portions(min(total, math.ceil(growth * candidates)), lanes)
    return ScoringPlan(job, Pool(job.dataset, spans, offered), portions(candidates, lanes), mixture, screen)


def _survey(job: ScoringJob, spans: list[Span]) -> Offer:
    """Pairs from all over the dataset in random order, the same whatever the seed."""
    spans = spans[:: math.ceil(len(spans) / _SURVEYED_PARTS)]
    share = _SURVEYED_PAIRS / sum(span.size for span in spans)

    def some_of(span: Span) -> Offer:
        samples = Samples(job.dataset, [span], job.settings, with_embeddings=job.settings.screens)
        rng = np.random.default_rng(span.part)
        return samples.offer(rng.permutation(len(samples))[: math.ceil(share * len(samples))], rng)

    with ThreadPoolExecutor(_SURVEYED_AT_ONCE) as pool:
        offer = concatenated(list(pool.map(some_of, spans)))
    return offer.rows(np.random.default_rng(0).permutation(len(offer.pairs)))


def _growth(mixture: Mixture, groups: np.ndarray, passes: np.ndarray, candidates: float) -> float:
    """How many pairs to offer for each candidate, so that even the scarcest group's quota seldom goes short."""
    offered, usable = mixture.counts(groups) / len(groups), mixture.counts(groups[passes]) / len(groups)
    wanted = np.array(mixture.shares) if mixture.shares else offered
    # A group of which nothing passes cannot be helped, and one that is due less than a pair is not worth it.
    helped = (usable > 0) & (wanted * candidates >= 1)
    # Quotas that follow the offer vary with it, so only the screen adds chance.
    chance = usable[helped] / (1 if mixture.shares else offered[helped])
    spare = 1 + _SPARE_DEVIATIONS * np.sqrt((1 - chance) / (wanted[helped] * candidates))
    return min(_MOST_OFFERED_PER_CANDIDATE, float(np.max(spare * wanted[helped] / usable[helped], initial=1)))
