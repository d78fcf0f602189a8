"""The trainer's view of selection: an iterator of batches, and somewhere to leave its weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.selection.choice import Delivery
from pairloom.curation.selection.pinning import OwnGpu
from pairloom.curation.selection.plan import ScoringPlan
from pairloom.curation.selection.prefetch import prefetched
from pairloom.curation.selection.receiver import Receiver
from pairloom.curation.selection.settings import SelectionSettings
from pairloom.curation.selection.shares import usable_count
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.data.raw_batch import Inputs


class MakeInputs(Protocol):
    def __call__(self, step: int, pairs: pa.Table, jpegs: Sequence[bytes]) -> Inputs: ...

    def close(self) -> None: ...


def fitted_selection(datasets: Sequence[Dataset], settings: TrainSettings) -> SelectionSettings:
    return settings.selection.fitted(usable_count(datasets, settings.selection), settings.steps * settings.batch_size)


class StepInputs(NamedTuple):
    step: int
    pairs: pa.Table
    inputs: Inputs
    staleness: int | None
    offered: pa.Table
    left_over: int


class Feed(ABC):
    """One rank's batches. Subclasses say how the scorers are reached."""

    def __init__(self, plan: ScoringPlan, inputs: MakeInputs, rank: int, device: str) -> None:
        self.lagged: dict[int, Future[np.ndarray]] = {}
        """The student's weights, by step, that batches still to be trained on are scored with."""
        self.rank, self._steps, self._selection = rank, plan.job.steps, plan.job.settings
        self._plan, self._inputs, self._receiver = plan, inputs, Receiver(plan, rank)
        self._gpu = OwnGpu(device == "cuda")

    @abstractmethod
    def _request(self, step: int) -> Callable[[], Delivery]:
        """Starts the scorers' work on a step, and returns a function that waits for it."""

    def _send(self, step: int, weights: np.ndarray) -> None:  # noqa: B027
        """For scorers that cannot read `lagged` themselves. It is called on the first rank, on any thread."""

    def resume(self, lagged: dict[int, bytes]) -> None:
        """Every rank needs the steps, and the first the weights."""
        for step in sorted(lagged):
            self.lagged[step] = Future()
            self.lagged[step].set_result(weights := np.frombuffer(lagged[step], np.uint8))
            if self.rank == 0:
                self._send(step, weights)

    def reached(self, step: int, refresh: Callable[[Callable[[np.ndarray], None]], Future[np.ndarray]]) -> None:
        """Every rank calls this before the first update and after each. `refresh` starts to copy the weights."""
        selection = self._selection
        oldest = selection.weights_step(step + 1)
        self.lagged = {at: kept for at, kept in self.lagged.items() if at >= oldest}
        needed = step % selection.refresh_every == 0 and step <= selection.weights_step(self._steps)
        if selection.uses_student and needed and step not in self.lagged:
            self.lagged[step] = refresh(partial(self._send, step))
        if oldest in self.lagged:
            # The next batch needs these anyway, and would wait for ever if their copy had failed.
            self.lagged[oldest].result()

    def batches(self, first_step: int) -> Iterator[StepInputs]:
        with closing(self._receiver), closing(self._inputs):
            yield from prefetched(range(first_step, self._steps + 1), self._selection.ahead, self._start)

    def _start(self, step: int) -> Callable[[], StepInputs]:
        delivery = self._request(step) if self._selection.needs_scorers else partial(self._receiver.unaided, step)
        return partial(self._batch, step, delivery)

    def _batch(self, step: int, delivery: Callable[[], Delivery]) -> StepInputs:
        pairs, jpegs, offered, left_over = delivery()
        inputs = {name: self._gpu.pinned(array) for name, array in self._inputs(step, pairs, jpegs).items()}
        selection = self._selection
        staleness = step - 1 - selection.weights_step(step) if selection.uses_student else None
        return StepInputs(step, pairs, inputs, staleness, offered, left_over)
