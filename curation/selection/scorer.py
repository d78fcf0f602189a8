"""One scorer's work for a step: shortlist and embed its offer, take part in the choice, hand over the chosen."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pairloom.curation.core.tables import with_columns
from pairloom.curation.models.devices import Device
from pairloom.curation.selection.embedded import Embedded, joined
from pairloom.curation.selection.joint import choose
from pairloom.curation.selection.mixture import best_within_quotas
from pairloom.curation.selection.plan import LiveModel, ScoringPlan
from pairloom.curation.selection.shares import portion
from pairloom.curation.selection.stream import Stream


class _Shortlist(NamedTuple):
    """This scorer's slice of the super-batch."""

    pairs: pa.Table
    reference: Embedded | None
    fits: np.ndarray
    offered: pa.Table


class Scored(NamedTuple):
    student: Embedded | None
    reference: Embedded | None
    groups: np.ndarray
    fits: np.ndarray


class Choice(NamedTuple):
    rows: np.ndarray
    scores: np.ndarray
    student_losses: np.ndarray | None


class Delivery(NamedTuple):
    """One scorer's pairs for one training rank."""

    pairs: pa.Table
    jpegs: list[bytes]
    offered: pa.Table
    """lang, source and ruled_out for each pair on offer. Only the first rank gets the rows."""
    left_over: int


class Scorer:
    """Holds nothing but caches, so a replacement gives the same answers."""

    def __init__(self, plan: ScoringPlan, index: int) -> None:
        job = self._job = plan.job
        self._plan, self._index, self._device = plan, index, Device(job.device)
        candidates = job.settings.super_batch(job.batch_size)
        sizes = [min(share.per_step, portion(candidates, share.index, len(plan.shares))) for share in plan.shares]
        self._first_row, self._size = sum(sizes[:index]), sizes[index]
        self._stream = Stream(job.dataset, plan.shares[index], job.settings, job.seed)
        self._shortlist = lru_cache(job.settings.ahead + 2)(self._shortlisted)
        self._reference = LiveModel(job.dataset, job.reference(self._device)) if job.reference else None
        self._student: LiveModel | None = None
        self._student_step: int | None = None

    def score(self, step: int, weights: bytes | None) -> Scored:
        """`weights` are the student's after `weights_step(step)` updates, if the policy has a use for them."""
        pairs, reference, fits, _ = self._shortlist(step)
        student = None if weights is None else self._student_for(step, weights).embed(pairs)
        groups = self._plan.mixture.groups(pairs["lang"])
        return Scored(student, reference if self._job.settings.filters else None, groups, fits)

    def choose(self, step: int, *slices: Scored) -> Choice:
        job, (students, references, groups, fits) = self._job, zip(*slices, strict=True)
        if not job.settings.filters:
            return Choice(np.arange(job.batch_size), np.concatenate(fits), None)
        student, reference = (joined(side) if side[0] else None for side in (students, references))
        rng = np.random.default_rng([job.seed, len(slices), step])
        all_groups = np.concatenate(groups)
        quotas = self._plan.mixture.quotas(all_groups, job.batch_size, rng)
        rows, scores = choose(student, reference, all_groups, quotas, job.settings, rng, self._device.torch)
        return Choice(rows, scores, student.rows(rows).losses() if student else None)

    def deliver(self, step: int, choice: Choice, rank: int) -> Delivery:
        shortlist = self._shortlist(step)
        rows, places = choice.rows - self._first_row, np.arange(len(choice.rows))
        mine = places[(rows >= 0) & (rows < self._size) & (places * self._job.ranks // len(places) == rank)]
        losses = choice.student_losses
        pairs = with_columns(
            shortlist.pairs.take(rows[mine]),
            place=pa.array(mine, pa.int32()),
            score=pa.array(choice.scores[mine], pa.float32()),
            student_loss=pa.nulls(len(mine), pa.float32()) if losses is None else pa.array(losses[mine], pa.float32()),
        )
        offered = shortlist.offered if rank == 0 else shortlist.offered.schema.empty_table()
        jpegs = self._job.dataset.jpegs(pairs)
        return Delivery(pairs.drop_columns(["shard", "offset", "length"]), jpegs, offered, self._stream.left_over(step))

    def _shortlisted(self, step: int) -> _Shortlist:
        """Spares the student the pairs that the screen rules out, and those that the mixture has no room for."""
        (pairs, reference), screen, mixture = self._stream.offer(step), self._plan.screen, self._plan.mixture
        if self._reference:
            reference = self._reference.embed(pairs)
            pairs = with_columns(pairs, reference_score=pa.array(reference.cosines()))
        fits, cut = (screen.fits(reference), screen.cut) if screen and reference else (np.zeros(len(pairs)), 0)
        groups = mixture.groups(pairs["lang"])
        quotas = mixture.quotas(groups, self._size, np.random.default_rng([self._job.seed, self._index, 3, step]))
        # All that pass are equal, so they keep their random order. If too few do, the least doubtful stand in.
        rows = best_within_quotas(np.minimum(fits, cut), groups, quotas)
        offered = with_columns(pairs.select(["lang", "source"]), ruled_out=pa.array(fits < cut))
        return _Shortlist(pairs.take(rows), reference.rows(rows) if reference else None, fits[rows], offered)

    def _student_for(self, step: int, weights: bytes) -> LiveModel:
        version = self._job.settings.weights_step(step)
        if not self._student:
            self._student = LiveModel(self._job.dataset, self._job.student(weights, self._device))
        elif version != self._student_step:
            self._student.encoder = self._job.student(weights, self._device)
        self._student_step = version
        return self._student


def assembled(deliveries: Sequence[Delivery]) -> Delivery:
    """One rank's part of the batch, in the order in which it was chosen."""
    pairs = pa.concat_tables(delivery.pairs for delivery in deliveries)
    jpegs = [jpeg for delivery in deliveries for jpeg in delivery.jpegs]
    order = np.argsort(pairs["place"].to_numpy())
    offered = pa.concat_tables(delivery.offered for delivery in deliveries)
    left_over = sum(delivery.left_over for delivery in deliveries)
    return Delivery(pairs.take(order).drop_columns("place"), [jpegs[row] for row in order], offered, left_over)
