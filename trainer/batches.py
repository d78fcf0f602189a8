"""The trainer's view of selection: an iterator of batches, and somewhere to leave its weights."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.selection.scorer import Delivery, ScoringPlan, assembled
from pairloom.curation.selection.stream import shares_of
from pairloom.trainer.augmentation import Inputs
from pairloom.trainer.inputs import InputMaker
from pairloom.trainer.settings import TrainSettings
from pairloom.trainer.students import Description


class Batch(NamedTuple):
    step: int
    pairs: pa.Table
    inputs: Inputs
    staleness: int | None


def scoring_plan(
    dataset: Dataset, settings: TrainSettings, description: Description, device: str, threads: int
) -> ScoringPlan:
    return ScoringPlan(
        dataset=dataset,
        settings=settings.selection,
        shares=shares_of(dataset, settings.selection, settings.batch_size),
        batch_size=settings.batch_size,
        ranks=settings.workers,
        seed=settings.seed,
        student=partial(description.encoder, settings.precision),
        device=device,
        threads=threads,
    )


class Feed(ABC):
    """One rank's batches. Subclasses say how the scorers are reached."""

    def __init__(self, settings: TrainSettings, description: Description, rank: int) -> None:
        self.lagged: dict[int, bytes] = {}
        """The student's weights, by step, that batches still to be trained on are scored with."""
        self.rank, self._settings = rank, settings
        self._inputs = InputMaker(settings, description, rank)

    @abstractmethod
    def _request(self, step: int) -> Callable[[], list[Delivery]]:
        """Starts the work on a step, and returns a function that waits for it."""

    @abstractmethod
    def _send(self, step: int, weights: bytes) -> None: ...

    def resume(self, lagged: dict[int, bytes]) -> None:
        self.lagged = lagged
        for step, weights in lagged.items():
            self._send(step, weights)

    def reached(self, step: int, weights: Callable[[], bytes]) -> None:
        """The first rank calls this before the first update and after each."""
        selection = self._settings.selection
        self.lagged = {at: kept for at, kept in self.lagged.items() if at >= selection.weights_step(step + 1)}
        needed = step % selection.refresh_every == 0 and step <= selection.weights_step(self._settings.steps)
        if selection.uses_student and needed and step not in self.lagged:
            self.lagged[step] = weights()
            self._send(step, self.lagged[step])

    def batches(self, first_step: int) -> Iterator[Batch]:
        ahead, last_step = self._settings.selection.ahead, self._settings.steps
        pending: deque[Future[Batch]] = deque()
        pool = ThreadPoolExecutor(ahead)
        try:
            for step in range(first_step, last_step + 1):
                for later in range(step + len(pending), min(step + ahead, last_step) + 1):
                    pending.append(pool.submit(self._batch, later, self._request(later)))
                yield pending.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _batch(self, step: int, deliveries: Callable[[], list[Delivery]]) -> Batch:
        pairs, jpegs = assembled(deliveries())
        selection, inputs = self._settings.selection, self._inputs(step, pairs, jpegs)
        staleness = step - 1 - selection.weights_step(step) if selection.uses_student else None
        return Batch(step, pairs, inputs, staleness)
