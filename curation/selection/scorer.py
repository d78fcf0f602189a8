"""One scorer's work for a step: embed its slice of the super-batch, take part in the choice, hand over the chosen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.models.inputs import PixelCache
from pairloom.curation.selection.joint import Embedded, choose, joined
from pairloom.curation.selection.settings import SelectionSettings
from pairloom.curation.selection.stream import Share, Stream
from pairloom.curation.tables import with_columns

StudentFactory = Callable[[bytes, Device], Encoder]


@dataclass(frozen=True, kw_only=True)
class ScoringPlan:
    dataset: Dataset
    settings: SelectionSettings
    shares: list[Share]
    batch_size: int
    ranks: int
    seed: int
    student: StudentFactory
    device: str
    threads: int


class Scored(NamedTuple):
    student: Embedded | None
    reference: Embedded | None


class Choice(NamedTuple):
    rows: np.ndarray
    scores: np.ndarray
    student_losses: np.ndarray | None


class Delivery(NamedTuple):
    """One scorer's pairs for one training rank."""

    pairs: pa.Table
    jpegs: list[bytes]


class Scorer:
    """Holds nothing but caches, so a replacement gives the same answers."""

    def __init__(self, plan: ScoringPlan, index: int) -> None:
        torch.set_num_threads(plan.threads)
        self._plan, self._device = plan, Device(plan.device)
        self._first_row = sum(share.per_step for share in plan.shares[:index])
        stream = Stream(plan.dataset, plan.shares[index], plan.settings, plan.seed)
        self._offer = lru_cache(plan.settings.ahead + 2)(stream.offer)
        self._student: tuple[int, Encoder] | None = None
        self._pixels = PixelCache()

    def score(self, step: int, weights: bytes | None) -> Scored:
        """`weights` are the student's after `weights_step(step)` updates, if the policy has a use for them."""
        offer, student, reference = self._offer(step), None, None
        if weights is not None:
            version = self._plan.settings.weights_step(step)
            if not self._student or self._student[0] != version:
                self._student = version, self._plan.student(weights, self._device)
            encoder = self._student[1]
            pixels = self._pixels.of(
                encoder.preprocessor,
                offer.pairs["sample"].to_pylist(),
                lambda rows: self._plan.dataset.jpegs(offer.pairs.take(rows)),
            )
            texts = encoder.texts(offer.pairs["text"].to_pylist())
            student = Embedded(encoder.images(pixels), texts, encoder.scale, encoder.bias)
        if offer.image_embeddings is not None and offer.text_embeddings is not None:
            pinned = self._plan.dataset.manifest.reference
            assert pinned
            reference = Embedded(offer.image_embeddings, offer.text_embeddings, pinned.scale, pinned.bias)
        return Scored(student, reference)

    def choose(self, step: int, *slices: Scored) -> Choice:
        student, reference = (joined(side) if side[0] else None for side in zip(*slices, strict=True))
        plan = self._plan
        rng = np.random.default_rng([plan.seed, len(plan.shares), step])
        rows, scores = choose(student, reference, plan.settings, plan.batch_size, rng, self._device.torch)
        return Choice(rows, scores, student.losses()[rows] if student else None)

    def deliver(self, step: int, choice: Choice, rank: int) -> Delivery:
        offered, plan = self._offer(step).pairs, self._plan
        rows, places = choice.rows - self._first_row, np.arange(len(choice.rows))
        mine = places[(rows >= 0) & (rows < len(offered)) & (places * plan.ranks // len(places) == rank)]
        losses = choice.student_losses
        pairs = with_columns(
            offered.take(rows[mine]),
            place=pa.array(mine, pa.int32()),
            score=pa.array(choice.scores[mine], pa.float32()),
            student_loss=pa.nulls(len(mine), pa.float32()) if losses is None else pa.array(losses[mine], pa.float32()),
        )
        return Delivery(pairs.drop_columns(["shard", "offset", "length"]), plan.dataset.jpegs(pairs))


def assembled(deliveries: Sequence[Delivery]) -> Delivery:
    """One rank's part of the batch, in the order in which it was chosen."""
    pairs = pa.concat_tables(delivery.pairs for delivery in deliveries)
    jpegs = [jpeg for delivery in deliveries for jpeg in delivery.jpegs]
    order = np.argsort(pairs["place"].to_numpy())
    return Delivery(pairs.take(order).drop_columns("place"), [jpegs[row] for row in order])
