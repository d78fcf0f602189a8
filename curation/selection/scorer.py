"""One scorer's work for a step: shortlist and embed its lanes, take part in the choice, hand over the chosen."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.models.inputs import Preprocessor
from pairloom.curation.selection.choice import Choice, Chosen, summed
from pairloom.curation.selection.decoders import Decoders
from pairloom.curation.selection.embedded import Embedded, embedded
from pairloom.curation.selection.joint import choose
from pairloom.curation.selection.lanes import Lanes
from pairloom.curation.selection.plan import ScoringPlan
from pairloom.curation.selection.samples import Offer, concatenated


class ScoringModel(NamedTuple):
    preprocessor: Preprocessor
    embed: Callable[[np.ndarray, pa.Table], Embedded]
    """Takes pixels and their pairs."""


class Scored(NamedTuple):
    """A scorer's slice of the super-batch, without images or texts."""

    picks: np.ndarray
    student: Embedded | None
    reference: Embedded | None
    groups: np.ndarray
    offered: pa.Table


class _Candidates(NamedTuple):
    picks: np.ndarray
    offer: Offer
    offered: pa.Table
    pixels: np.ndarray | None


class Scorer:
    """Holds nothing but caches, so a replacement gives the same answers."""

    def __init__(self, plan: ScoringPlan, index: int, cores: int = 1, decoders: Decoders | None = None) -> None:
        job = self._job = plan.job
        self._plan, self._device = plan, Device(job.device)
        cores = cores if job.settings.reads_pixels else 1
        self._decoders = decoders or Decoders.beside(job.device, cores, plan.samples)
        self._lanes = Lanes(plan, with_embeddings=True)
        self._own_lanes = range(index * plan.lanes_per_scorer, (index + 1) * plan.lanes_per_scorer)
        self._reference = partial(self._embedded_by, job.reference(self._device)) if job.reference else None
        self._students: dict[int, ScoringModel] = {}
        self._thread = ThreadPoolExecutor(1, "pairloom-candidates")
        self._coming: dict[int, Future[_Candidates]] = {}

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._lanes.close()
        self._decoders.close()

    def student(self, step: int, weights: Any) -> ScoringModel | None:
        """`weights` are the student's after `weights_step(step)` updates, if the policy has a use for them."""
        if weights is None or not self._job.student:
            return None
        if (version := self._job.settings.weights_step(step)) not in self._students:
            self._students.clear()
            encoder = self._job.student(weights, self._device)
            self._students[version] = ScoringModel(encoder.preprocessor, partial(embedded, encoder))
        return self._students[version]

    def score(self, step: int, student: ScoringModel | None) -> Scored:
        preprocessor, coming, self._coming = student and student.preprocessor, self._coming.get(step), {}
        picks, offer, offered, pixels = coming.result() if coming else self._candidates(step, preprocessor)
        # A live reference would share its device, and torch's threads, with the student.
        if student and not self._reference and step < self._job.steps:
            self._coming = {step + 1: self._thread.submit(self._candidates, step + 1, preprocessor)}
        seen = student.embed(pixels, offer.pairs) if student and pixels is not None else None
        if seen:
            picks["student_loss"] = seen.losses()
        reference = offer.reference if self._job.settings.filters else None
        return Scored(picks, seen, reference, self._plan.mixture.cells(offer.pairs), offered)

    def choose(self, step: int, slices: Sequence[Scored]) -> Choice:
        job, (own_picks, students, references, own_groups, offers) = self._job, zip(*slices, strict=True)
        picks, offered = np.concatenate(own_picks), summed(pa.concat_tables(offers), "lang", "source")
        if not job.settings.filters:
            return Choice(picks, offered)
        student, reference = (list(filter(None, side)) for side in (students, references))
        rng, groups = np.random.default_rng([job.seed, 5, step]), np.concatenate(own_groups)
        quotas = self._plan.mixture.quotas(groups, job.batch_size, rng)
        rows, scores = choose(student, reference, groups, quotas, job.settings, rng, self._device.torch)
        picks["score"][rows] = scores
        return Choice(picks[np.sort(rows)], offered)

    def hand_over(self, step: int, picks: np.ndarray) -> Chosen:
        return self._lanes.take(step, picks)

    def _candidates(self, step: int, preprocessor: Preprocessor | None) -> _Candidates:
        shortlists = [self._lanes.shortlist(step, lane, self._reference) for lane in self._own_lanes]
        own_picks, offers, offered = zip(*shortlists, strict=True)
        picks, offer = np.concatenate(own_picks), concatenated(offers)
        pixels = self._pixels(preprocessor, offer.pairs, self._lanes.jpegs(step, picks)) if preprocessor else None
        return _Candidates(picks, offer, pa.concat_tables(offered), pixels)

    def _embedded_by(self, encoder: Encoder, pairs: pa.Table, jpegs: list[bytes]) -> Embedded:
        return embedded(encoder, self._pixels(encoder.preprocessor, pairs, jpegs), pairs)

    def _pixels(self, preprocessor: Preprocessor, pairs: pa.Table, jpegs: list[bytes]) -> np.ndarray:
        return self._decoders.pixels(preprocessor, pairs["sample"].to_pylist(), jpegs)
