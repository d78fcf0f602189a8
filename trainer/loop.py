"""One rank's training loop. It knows neither Ray, nor the selection policy, nor the losses."""

import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch.distributed as dist

from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.errors import PairloomError
from pairloom.curation.models.devices import Device
from pairloom.trainer.batches import Feed
from pairloom.trainer.learner import Learner
from pairloom.trainer.logs import Log
from pairloom.trainer.phases import Phase, phases_of
from pairloom.trainer.ranks import own_rank
from pairloom.trainer.runs import Run
from pairloom.trainer.settings import TrainSettings
from pairloom.trainer.state import State
from pairloom.trainer.students import initial_weights

FeedStarter = Callable[[TrainSettings, Any], Feed]
"""Takes a phase's settings and blueprint. The feed before has then served its last batch to every rank."""
_LAGGED = "scoring-{}.safetensors"


@dataclass
class _Progress:
    step: int
    seconds: float
    state: State | None
    """None while a learner has taken it over."""
    lagged: dict[int, bytes]


def train_rank(run: Run, dataset: Dataset, settings: TrainSettings, device: Device, start_feed: FeedStarter) -> None:
    """Trains from the newest checkpoint, or from the start, to the last step."""
    progress = _restored(run, dataset, settings)
    log = Log(run.store, own_rank(), progress.step)
    for phase in phases_of(settings):
        if progress.step < phase.last_step:
            _train_phase(phase, progress, run, log, device, start_feed)


def _train_phase(
    phase: Phase, progress: _Progress, run: Run, log: Log, device: Device, start_feed: FeedStarter
) -> None:
    assert progress.state
    settings, done = phase.settings, progress.step - phase.before
    learner, progress.state = Learner(progress.state.adapted(settings), settings, device), None
    feed = start_feed(settings, learner.student.blueprint)
    if feed.rank == 0 and done:
        feed.resume(progress.lagged)
    learner.lend_weights(partial(feed.reached, done))
    clock = time.monotonic()
    for batch in feed.batches(done + 1):
        step, waited = phase.before + batch.step, time.monotonic() - clock
        measures = learner.update(batch.inputs, phase.rate(batch.step))
        if not (math.isfinite(measures["loss"]) and math.isfinite(measures["gradient_norm"])):
            raise PairloomError(f"the loss is not finite at step {step:,}; lower optimizer.learning_rate")
        learner.lend_weights(partial(feed.reached, batch.step))
        took = time.monotonic() - clock
        clock, progress.step, progress.seconds = clock + took, step, progress.seconds + took
        pace = {"examples_per_second": settings.batch_size / took, "idle_share": waited / took}
        totals = {
            "step": step,
            "phase": phase.name,
            "examples": step * settings.batch_size,
            "seconds": progress.seconds,
        }
        log.add(measures | pace | totals | {"staleness": batch.staleness}, batch.pairs, batch.offered)
        if step % settings.checkpoint_every == 0 or step == phase.last_step:
            log.flush()
            _save(run, progress, learner, feed)
    progress.state = learner.state()


def _save(run: Run, progress: _Progress, learner: Learner, feed: Feed) -> None:
    state = learner.state()
    if dist.is_initialized():
        dist.barrier()
    if feed.rank == 0:
        lagged = ((_LAGGED.format(step), content) for step, content in feed.lagged.items())
        run.checkpoints.save(progress.step, progress.seconds, chain(state.files(), lagged))


def _restored(run: Run, dataset: Dataset, settings: TrainSettings) -> _Progress:
    if not (checkpoint := run.checkpoints.newest()):
        state = State(*initial_weights(settings, dataset))
        # A resolution that this model cannot take is refused now, and not when its phase comes.
        state.blueprint.adapted(settings)
        return _Progress(0, 0.0, state, {})
    step, seconds, files = checkpoint
    matches = (re.fullmatch(_LAGGED.format(r"(\d+)"), name) for name in files)
    return _Progress(step, seconds, State.parse(files), {int(match[1]): files[match[0]] for match in matches if match})
