"""One rank's training loop. It knows neither Ray, nor the selection policy, nor the losses."""

import gc
import math
import re
import time
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import torch.distributed as dist

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.progress import say
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.models.devices import Device
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.data.feed import Feed
from pairloom.trainer.distributed.ranks import own_rank
from pairloom.trainer.evaluation.suite import Suite
from pairloom.trainer.loop.learner import Learner
from pairloom.trainer.loop.phases import Phase, phases_of
from pairloom.trainer.model.initialization import initial_weights
from pairloom.trainer.model.state import State
from pairloom.trainer.runs.checkpoints import Tell
from pairloom.trainer.runs.logs import Log
from pairloom.trainer.runs.run import Run

FeedStarter = Callable[[TrainSettings, Any], Feed]
"""Takes a phase's settings and spec. The feed before has then served its last batch to every rank."""
_LAGGED = "scoring-{}.safetensors"


def train_rank(
    run: Run, dataset: Dataset, settings: TrainSettings, device: Device, start_feed: FeedStarter, tell: Tell = say
) -> None:
    """Trains from the newest checkpoint, or from the start, to the last step."""
    training = _Training(run, dataset, settings, device, tell)
    for phase in phases_of(settings):
        if training.step < phase.last_step:
            training.go_through(phase, start_feed)


class _Training:
    def __init__(self, run: Run, dataset: Dataset, settings: TrainSettings, device: Device, tell: Tell) -> None:
        self._run, self._last_step, self._device, self._suite = run, settings.steps, device, Suite(settings.eval)
        self._tell = tell
        self.step, self._seconds, files = run.checkpoints.newest(tell=tell) or (0, 0.0, {})
        if own_rank() == 0:
            run.roll_back(self.step)
        self._state = (
            State.parse(files) if files else State(*initial_weights(settings, dataset, *run.further_datasets()))
        )
        matches = (re.fullmatch(_LAGGED.format(r"(\d+)"), name) for name in files)
        self._lagged = {int(match[1]): files[match[0]] for match in matches if match}
        self._log = Log(run.store, own_rank())

    def go_through(self, phase: Phase, start_feed: FeedStarter) -> None:
        """A phase takes over from the one before just as it would from a checkpoint."""
        settings, done = phase.settings, self.step - phase.before
        if phase.before:
            # The learner before may be held by cycles, and with it its share of the device's memory.
            gc.collect()
        learner = Learner(self._state.adapted(settings), settings, self._device)
        del self._state
        clock = time.monotonic()
        feed = start_feed(settings, learner.student.spec)
        if feed.rank == 0 and done:
            feed.resume(self._lagged)
        learner.lend_weights(partial(feed.reached, done))
        for batch in feed.batches(done + 1):
            self.step, waited = phase.before + batch.step, time.monotonic() - clock
            measures = learner.update(batch.inputs, phase.rate(batch.step))
            if not (math.isfinite(measures["loss"]) and math.isfinite(measures["gradient_norm"])):
                raise PairloomError(f"the loss is not finite at step {self.step:,}; lower optimizer.learning_rate")
            learner.lend_weights(partial(feed.reached, batch.step))
            took = time.monotonic() - clock
            self._seconds += took
            measures |= self._suite.after_step(
                self.step, self._last_step, learner.state, settings, self._device, self._tell
            )
            # Evaluation is no part of a run's seconds.
            clock = time.monotonic()
            pace = {"examples_per_second": settings.batch_size / took, "idle_share": waited / took}
            totals = {"step": self.step, "examples": self.step * settings.batch_size, "seconds": self._seconds}
            circumstances = {"phase": phase.name, "staleness": batch.staleness, "left_over": batch.left_over}
            self._log.add(measures | pace | totals | circumstances, batch.pairs, batch.offered)
            if self.step % settings.checkpoint_every == 0 and self.step < phase.last_step:
                self._save(learner.state(), feed)
        self._state = learner.state()
        self._save(self._state, feed)

    def _save(self, state: State, feed: Feed) -> None:
        self._log.flush()
        if dist.is_initialized():
            dist.barrier()
        if feed.rank == 0:
            lagged = ((_LAGGED.format(step), content) for step, content in feed.lagged.items())
            self._run.checkpoints.save(self.step, self._seconds, chain(state.files(), lagged))
