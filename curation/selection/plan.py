"""What all ranks and scorers of a run share, found from one look at a sample of the dataset."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from pairloom.curation.core.errors import UsageError
from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.selection.embedded import embedded
from pairloom.curation.selection.mixture import Mixture
from pairloom.curation.selection.order import Supply
from pairloom.curation.selection.pools import Pool, pools_of
from pairloom.curation.selection.samples import Offer, Samples, concatenated
from pairloom.curation.selection.screen import Screen
from pairloom.curation.selection.settings import SelectionSettings
from pairloom.curation.selection.shares import Span, check_size, portions

# The most rows of a batch for one lane, which is what one accelerator has of a large batch.
_LANE_ROWS = 512
_SURVEYED_PARTS, _SURVEYED_AT_ONCE, _SURVEYED_PAIRS, _SURVEYED_LIVE = 32, 4, 4096, 768
_MOST_OFFERED_PER_CANDIDATE = 16
_SPARE_DEVIATIONS = 2


@dataclass(frozen=True, kw_only=True)
class ScoringJob:
    datasets: Sequence[Dataset]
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
    supplies: list[Supply]
    candidates: list[int]
    """How many pairs of the super-batch each lane gives."""
    mixture: Mixture
    screen: Screen | None

    @property
    def samples(self) -> int:
        return sum(supply.pool.size for supply in self.supplies)

    @property
    def lanes_per_scorer(self) -> int:
        return len(self.candidates) // self.job.settings.scorers


def plan_scoring(job: ScoringJob) -> ScoringPlan:
    settings = job.settings
    check_size(job.datasets, settings, job.batch_size)
    pools, shares = pools_of(job.datasets, settings, job.batch_size)
    scorers = settings.actors or 1
    lanes = scorers * math.ceil(job.batch_size / scorers / _LANE_ROWS)
    most = min(int(pool.size / share + 1e-6) for pool, share in zip(pools, shares, strict=True))
    candidates = portions(min(most, settings.super_batch(job.batch_size)), lanes)
    mixture, screen, growths = Mixture(pools=shares), None, [1.0] * len(pools)
    if settings.policy != "uniform" or settings.languages:
        pairs, reference = _survey(job, pools, shares)
        mixture = replace(Mixture.of(settings, pairs["lang"].to_pylist()), pools=shares)
        if settings.screens and job.reference:
            pairs, model = pairs.slice(0, _SURVEYED_LIVE), job.reference(Device(job.device))
            reference = embedded(model, model.preprocessor.pixels(_jpegs(pools, pairs)), pairs)
        passes = np.ones(len(pairs), bool)
        if settings.screens:
            assert reference
            if screen := Screen.calibrated(reference):
                passes = screen.fits(reference) >= screen.cut
        growths = _growths(mixture, mixture.cells(pairs), passes, sum(candidates) / lanes)
    supplies = []
    for pool, share, growth in zip(pools, shares, growths, strict=True):
        rows = [_whole(growth * share * count) for count in candidates]
        supplies.append(Supply(pool, rows if sum(rows) <= pool.size else portions(pool.size, lanes)))
    candidates = np.minimum(candidates, np.sum([supply.rows for supply in supplies], 0)).tolist()
    if sum(candidates) < job.batch_size or min(pool.size for pool in pools) < lanes:
        raise UsageError(f"the data is too small for batch_size={job.batch_size} at these shares")
    return ScoringPlan(job, supplies, candidates, mixture, screen)


def _whole(count: float) -> int:
    """Rounded up, but not for an error of rounding."""
    return math.ceil(count * (1 - 1e-9))


def _survey(job: ScoringJob, pools: Sequence[Pool], shares: Sequence[float]) -> Offer:
    """Pairs from all over the pools, at their shares and in random order, the same whatever the seed."""

    def some_of(number: int, span: Span, portion: float) -> Offer:
        pool, rng = pools[number], np.random.default_rng([number, span.part])
        samples = Samples(pool.dataset, [span], job.settings, job.settings.screens, pool.sources)
        pairs, reference = samples.offer(rng.permutation(len(samples))[: math.ceil(portion * len(samples))], rng)
        return Offer(with_columns(pairs, pool=pa.repeat(number, len(pairs))), reference)

    tasks = []
    for number, (pool, share) in enumerate(zip(pools, shares, strict=True)):
        spans = pool.spans[:: math.ceil(len(pool.spans) / _SURVEYED_PARTS)]
        tasks += [(number, span, share * _SURVEYED_PAIRS / sum(span.size for span in spans)) for span in spans]
    with ThreadPoolExecutor(_SURVEYED_AT_ONCE) as threads:
        offer = concatenated(list(threads.map(lambda task: some_of(*task), tasks)))
    return offer.rows(np.random.default_rng(0).permutation(len(offer.pairs)))


def _jpegs(pools: Sequence[Pool], pairs: pa.Table) -> list[bytes]:
    owners = pairs["pool"].to_numpy()
    by_pool = [iter(pool.dataset.jpegs(pairs.filter(owners == number))) for number, pool in enumerate(pools)]
    return [next(by_pool[owner]) for owner in owners]


def _growths(mixture: Mixture, cells: np.ndarray, passes: np.ndarray, candidates: float) -> list[float]:
    """For each pool, how many pairs to offer for each candidate, so that even its scarcest cell seldom goes short."""
    growths = []
    by_pool = mixture.counts(cells), mixture.counts(cells[passes]), mixture.wanted(cells), mixture.pools
    for offered, usable, wanted, share in zip(*by_pool, strict=True):
        # A cell of which nothing passes cannot be helped, and one that is due less than a pair is not worth it.
        helped = (usable > 0) & (wanted * candidates >= 1)
        # Quotas that follow the offer vary with it, so only the screen adds chance.
        chance = usable[helped] / (offered.sum() if mixture.shares else offered[helped])
        spare = 1 + _SPARE_DEVIATIONS * np.sqrt((1 - chance) / (wanted[helped] * candidates))
        needed = spare * wanted[helped] / share * offered.sum() / usable[helped]
        growths.append(min(_MOST_OFFERED_PER_CANDIDATE, round(float(np.max(needed, initial=1)), 6)))
    return growths
