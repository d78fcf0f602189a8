"""One rank's training loop. It knows neither Ray nor the selection policy."""

import math
import time
from collections.abc import Callable, Iterator

import safetensors.torch
import torch.distributed as dist

from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.errors import PairloomError
from pairloom.curation.models.devices import Device
from pairloom.trainer.batches import Feed
from pairloom.trainer.learner import Learner
from pairloom.trainer.logs import Log
from pairloom.trainer.runs import Run
from pairloom.trainer.settings import TrainSettings
from pairloom.trainer.students import DESCRIPTION, WEIGHTS, Description, initial_model

_OPTIMIZER, _LAGGED = "optimizer.safetensors", "scoring-{}.safetensors"


def train_rank(
    run: Run,
    dataset: Dataset,
    settings: TrainSettings,
    device: Device,
    start_feed: Callable[[Description], Feed],
) -> None:
    """Trains from the newest checkpoint, or from the start, to the last step."""
    learner, description, lagged, done, seconds = _restored(run, dataset, settings, device)
    feed = start_feed(description)
    leads, log = feed.rank == 0, Log(run.store, feed.rank, done)

    def weights() -> bytes:
        return safetensors.torch.save(learner.weights())

    def checkpoint_files() -> Iterator[tuple[str, bytes]]:
        yield DESCRIPTION, description.serialized()
        yield WEIGHTS, weights()
        yield _OPTIMIZER, safetensors.torch.save(learner.optimizer_state())
        yield from ((_LAGGED.format(step), content) for step, content in feed.lagged.items())

    if leads:
        feed.resume(lagged)
        feed.reached(done, weights)
    clock = time.monotonic()
    for batch in feed.batches(done + 1):
        step, waited = batch.step, time.monotonic() - clock
        measures = learner.update(step, batch.inputs)
        if not (math.isfinite(measures["loss"]) and math.isfinite(measures["gradient_norm"])):
            raise PairloomError(f"the loss is not finite at step {step:,}; lower optimizer.learning_rate")
        if leads:
            feed.reached(step, weights)
        took = time.monotonic() - clock
        clock, seconds = clock + took, seconds + took
        pace = {"examples_per_second": settings.batch_size / took, "idle_share": waited / took}
        totals = {"step": step, "examples": step * settings.batch_size, "seconds": seconds}
        log.add(measures | pace | totals | {"staleness": batch.staleness}, batch.pairs)
        if step % settings.checkpoint_every == 0 or step == settings.steps:
            log.flush()
            if dist.is_initialized():
                dist.barrier()
            if leads:
                run.checkpoints.save(step, seconds, checkpoint_files())


def _restored(
    run: Run, dataset: Dataset, settings: TrainSettings, device: Device
) -> tuple[Learner, Description, dict[int, bytes], int, float]:
    checkpoint = run.checkpoints.newest()
    if not checkpoint:
        model = initial_model(settings.model, dataset, settings.seed)
        return Learner(model, settings, device), Description(model.architecture, model.preprocessor), {}, 0, 0.0
    step, seconds, files = checkpoint
    description = Description.parse(files[DESCRIPTION])
    learner = Learner(description.with_weights(files[WEIGHTS]), settings, device)
    learner.load_optimizer_state(safetensors.torch.load(files[_OPTIMIZER]))
    candidates = range(settings.selection.weights_step(step + 1), step + 1)
    lagged = {at: files[_LAGGED.format(at)] for at in candidates if _LAGGED.format(at) in files}
    return learner, description, lagged, step, seconds
