"""One rank's training loop. It knows neither Ray, nor the selection policy, nor the losses."""

import gc
import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import Any

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.progress import say
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.models.devices import Device
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.data.feed import Feed
from pairloom.trainer.distributed.ranks import host_group, largest, own_rank, wait_for_all
from pairloom.trainer.distributed.snapshots import on_first_rank
from pairloom.trainer.evaluation.suite import Suite
from pairloom.trainer.loop.background import Refresher, Saver
from pairloom.trainer.loop.learner import Learner
from pairloom.trainer.loop.phases import Phase, phases_of
from pairloom.trainer.model.initialization import initial_weights
from pairloom.trainer.model.state import OBJECTIVES, WEIGHTS, State
from pairloom.trainer.runs.checkpoints import Tell
from pairloom.trainer.runs.logs import Log
from pairloom.trainer.runs.requests import CheckpointRequest
from pairloom.trainer.runs.run import Run

FeedStarter = Callable[[TrainSettings, Any], Feed]
"""Takes a phase's settings and spec. The feed before has then served its last batch to every rank."""
_LAGGED = "scoring-{}.safetensors"


def train_rank(
    run: Run,
    dataset: Dataset,
    settings: TrainSettings,
    device: Device,
    start_feed: FeedStarter,
    tell: Tell = say,
    requests: Callable[[], CheckpointRequest] | None = None,
    memory_share: float = 1,
) -> None:
    """Trains from the newest checkpoint, or from the start, to the last step.

    `requests` is asked after each step, and what it says on any rank holds for all. `memory_share` is how much of its
    device this rank may fill.
    """
    with closing(_Training(run, dataset, settings, device, tell, requests, memory_share)) as training:
        for phase in phases_of(settings):
            if training.step < phase.last_step and training.go_through(phase, start_feed) == CheckpointRequest.STOP:
                return


class _Training:
    def __init__(
        self,
        run: Run,
        dataset: Dataset,
        settings: TrainSettings,
        device: Device,
        tell: Tell,
        requests: Callable[[], CheckpointRequest] | None,
        memory_share: float,
    ) -> None:
        self._run, self._last_step, self._device, self._suite = run, settings.steps, device, Suite(settings.eval)
        self._tell, self._requests, self._group = tell, requests or (lambda: CheckpointRequest.NONE), host_group()
        self._saver, self._refresher = Saver(run.checkpoints), Refresher()
        self._initial = lambda: initial_weights(settings, dataset, *run.further_datasets())
        self._memory = -largest(-int(memory_share * device.memory), self._group)
        step = 0
        if own_rank() == 0:
            run.roll_back(step := run.checkpoints.newest_sound_step(tell))
        self.step = largest(step, self._group)
        self._log = Log(run.store, own_rank())

    def close(self) -> None:
        self._log.close()
        self._refresher.close()
        self._saver.close()

    def go_through(self, phase: Phase, start_feed: FeedStarter) -> CheckpointRequest:
        """Ends with a checkpoint, from which the next phase takes over. Returns the last request."""
        settings, done = phase.settings, self.step - phase.before
        if phase.before:
            # The learner before may be held by cycles, and with it its share of the device's memory.
            gc.collect()
        _, self._seconds, files = self._run.checkpoints.at(self.step) if self.step else (0, 0.0, {})
        learner = self._learner(files, settings)
        clock = time.monotonic()
        feed = start_feed(settings, learner.student.spec)
        if done:
            matches = filter(None, (re.fullmatch(_LAGGED.format(r"(\d+)"), name) for name in files))
            feed.resume({int(match[1]): b"" if own_rank() else files[match[0]] for match in matches})
        refresh = partial(self._refresher.start, learner)
        feed.reached(done, refresh)
        for batch in feed.batches(done + 1):
            self.step, waited = phase.before + batch.step, time.monotonic() - clock
            measures = learner.update(batch.inputs, phase.rate(batch.step))
            if not (math.isfinite(measures["loss"]) and math.isfinite(measures["gradient_norm"])):
                raise PairloomError(f"the loss is not finite at step {self.step:,}; lower optimizer.learning_rate")
            feed.reached(batch.step, refresh)
            took = time.monotonic() - clock
            self._seconds += took
            measures |= self._suite.after_step(
                self.step, self._last_step, partial(self._evaluated, learner), settings, self._device, self._tell
            )
            # Evaluation is no part of a run's seconds.
            clock = time.monotonic()
            pace = {"examples_per_second": settings.batch_size / took, "idle_share": waited / took}
            totals = {"step": self.step, "examples": self.step * settings.batch_size, "seconds": self._seconds}
            circumstances = {"phase": phase.name, "staleness": batch.staleness, "left_over": batch.left_over}
            self._log.add(measures | pace | totals | circumstances, batch.pairs, batch.offered)
            self._saver.check()
            request, is_last = CheckpointRequest(largest(self._requests(), self._group)), self.step == phase.last_step
            if request or is_last or self.step % settings.checkpoint_every == 0:
                lagged = {} if is_last else {_LAGGED.format(at): weights for at, weights in feed.lagged.items()}
                self._saver.start(self.step, self._seconds, learner, lagged, self._log.flush())
            if request == CheckpointRequest.STOP:
                break
        self._saver.wait()
        wait_for_all(self._group)
        return request

    def _learner(self, files: Mapping[str, bytes], settings: TrainSettings) -> Learner:
        state = State.parse(files) if files else State(*self._initial())
        learner = Learner(state.adapted(settings), settings, self._device, self._memory)
        (parallelism, pairs), rows = learner.memory_plan, settings.batch_size // settings.workers
        if settings.parallelism == "auto" and parallelism == "fsdp":
            self._tell("The model is large for the devices' memory, so parallelism is fsdp.")
        if not settings.micro_batch and pairs < rows:
            self._tell(f"A worker's {rows:,} pairs do not fit in its memory at once, so micro_batch is {pairs:,}.")
        return learner

    def _evaluated(self, learner: Learner) -> State:
        """Without the optimizer, and on the first rank alone."""
        parts = learner.parts()
        weights, objectives = (on_first_rank(parts[part], self._device, self._group) for part in (WEIGHTS, OBJECTIVES))
        return State(learner.student.spec, weights, objectives)
