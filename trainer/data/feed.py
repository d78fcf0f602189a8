"""The trainer's view of selection: an iterator of batches, and somewhere to leave its weights."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import pyarrow as pa

from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.selection.scorer import Delivery, assembled
from pairloom.curation.selection.settings import SelectionSettings
from pairloom.curation.selection.shares import usable_count
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.data.raw_batch import Inputs

MakeInputs = Callable[[int, pa.Table, Sequence[bytes]], Inputs]
"""Takes a step, its pairs and their JPEGs."""


def fitted_selection(dataset: Dataset, settings: TrainSettings) -> SelectionSettings:
    return settings.selection.fitted(usable_count(dataset, settings.selection), settings.steps * settings.batch_size)


class Batch(NamedTuple):
    step: int
    pairs: pa.Table
    inputs: Inputs
    staleness: int | None
    offered: pa.Table
    left_over: int


class Feed(ABC):
    """One rank's batches. Subclasses say how the scorers are reached."""

    def __init__(self, dataset: Dataset, settings: TrainSettings, inputs: MakeInputs, rank: int) -> None:
        self.lagged: dict[int, bytes] = {}
        """The student's weights, by step, that batches still to be trained on are scored with."""
        self.rank, self._steps, self._selection = rank, settings.steps, fitted_selection(dataset, settings)
        self._inputs = inputs

    @abstractmethod
    def _request(self, step: int) -> Callable[[], list[Delivery]]:
        """Starts the work on a step, and returns a function that waits for it."""

    def _send(self, step: int, weights: bytes) -> None:  # noqa: B027
        """For scorers that cannot read `lagged` themselves."""

    def resume(self, lagged: dict[int, bytes]) -> None:
        self.lagged = lagged
        for step, weights in lagged.items():
            self._send(step, weights)

    def reached(self, step: int, weights: Callable[[], bytes]) -> None:
        """The first rank calls this before the first update and after each."""
        selection = self._selection
        self.lagged = {at: kept for at, kept in self.lagged.items() if at >= selection.weights_step(step + 1)}
        needed = step % selection.refresh_every == 0 and step <= selection.weights_step(self._steps)
        if selection.uses_student and needed and step not in self.lagged:
            self.lagged[step] = weights()
            self._send(step, self.lagged[step])

    def batches(self, first_step: int) -> Iterator[Batch]:
        ahead, last_step = self._selection.ahead, self._steps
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
        pairs, jpegs, offered, left_over = assembled(deliveries())
        selection, inputs = self._selection, self._inputs(step, pairs, jpegs)
        staleness = step - 1 - selection.weights_step(step) if selection.uses_student else None
        return Batch(step, pairs, inputs, staleness, offered, left_over)
