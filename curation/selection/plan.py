"""What all scorers of a run share, found from one look at a sample of the dataset."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.models.inputs import PixelCache
from pairloom.curation.selection.embedded import Embedded
from pairloom.curation.selection.mixture import Mixture
from pairloom.curation.selection.screen import Screen
from pairloom.curation.selection.settings import SelectionSettings
from pairloom.curation.selection.shares import Share, check_size, shares_of, split_samples
from pairloom.curation.selection.window import Offer, Window, concatenated

_SURVEYED_PARTS, _SURVEYED_PAIRS, _SURVEYED_LIVE = 32, 4096, 768
_MOST_OFFERED_PER_CANDIDATE = 16
_SPARE_DEVIATIONS = 2


@dataclass(frozen=True, kw_only=True)
class ScoringJob:
    dataset: Dataset
    settings: SelectionSettings
    batch_size: int
    ranks: int
    seed: int
    student: Callable[[bytes, Device], Encoder]
    reference: Callable[[Device], Encoder] | None
    """Makes the reference, if the scorers run it themselves."""
    device: str


@dataclass(frozen=True)
class ScoringPlan:
    job: ScoringJob
    shares: list[Share]
    mixture: Mixture
    screen: Screen | None


class LiveModel:
    """A model that embeds stored pairs when asked. Its weights may be exchanged."""

    def __init__(self, dataset: Dataset, encoder: Encoder) -> None:
        self.encoder, self._dataset, self._pixels = encoder, dataset, PixelCache()

    def embed(self, pairs: pa.Table) -> Embedded:
        encoder, keys = self.encoder, pairs["sample"].to_pylist()
        pixels = self._pixels.of(encoder.preprocessor, keys, lambda rows: self._dataset.jpegs(pairs.take(rows)))
        return Embedded(encoder.images(pixels), encoder.texts(pairs["text"].to_pylist()), encoder.scale, encoder.bias)


def plan_scoring(job: ScoringJob) -> ScoringPlan:
    settings = job.settings
    check_size(job.dataset, settings, job.batch_size)
    candidates = settings.super_batch(job.batch_size)
    if settings.policy == "uniform" and not settings.languages:
        return ScoringPlan(job, shares_of(job.dataset, settings, candidates), Mixture(), None)
    pairs, reference = _survey(job)
    mixture = Mixture.of(settings, pairs["lang"].to_pylist())
    if settings.screens and job.reference:
        pairs = pairs.slice(0, _SURVEYED_LIVE)
        reference = LiveModel(job.dataset, job.reference(Device(job.device))).embed(pairs)
    screen, passes = None, np.ones(len(pairs), bool)
    if settings.screens:
        assert reference
        if screen := Screen.calibrated(reference):
            passes = screen.fits(reference) >= screen.cut
    growth = _growth(mixture, mixture.groups(pairs["lang"]), passes, candidates / settings.scorers)
    return ScoringPlan(job, shares_of(job.dataset, settings, math.ceil(growth * candidates)), mixture, screen)


def _survey(job: ScoringJob) -> Offer:
    """Pairs from all over the dataset in random order, the same whatever the seed."""
    spans, _ = split_samples(job.dataset, job.settings)
    spans, rng = spans[:: math.ceil(len(spans) / _SURVEYED_PARTS)], np.random.default_rng(0)
    share = _SURVEYED_PAIRS / sum(span.size for span in spans)
    windows = (Window(job.dataset, [span], job.settings, with_embeddings=job.settings.screens) for span in spans)
    pairs, reference = concatenated(
        [window.offer(rng.permutation(len(window))[: math.ceil(share * len(window))], rng) for window in windows]
    )
    order = rng.permutation(len(pairs))
    return Offer(pairs.take(order), reference.rows(order) if reference else None)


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
