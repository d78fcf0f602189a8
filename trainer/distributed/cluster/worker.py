"""What each Ray Train worker runs: the training loop, fed by the scorer actors."""

import os
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.collective import broadcast_from_rank_zero

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.dataset.reader import open_dataset
from pairloom.curation.models.devices import Device
from pairloom.curation.selection.actors import Scoring, Selection
from pairloom.curation.selection.choice import Delivery
from pairloom.curation.selection.decoders import Decoders
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.data.feed import Feed
from pairloom.trainer.distributed.cluster.launch import Launch
from pairloom.trainer.distributed.cluster.preemption import node_warnings
from pairloom.trainer.distributed.cluster.rendezvous import join_ranks
from pairloom.trainer.distributed.cluster.resources import Allocation
from pairloom.trainer.loop.inputs import InputMaker
from pairloom.trainer.loop.scoring import scoring_job
from pairloom.trainer.loop.train import train_rank
from pairloom.trainer.model.student import ModelSpec
from pairloom.trainer.runs.requests import Listener
from pairloom.trainer.runs.run import open_run


class RayFeed(Feed):
    def __init__(self, settings: TrainSettings, spec: ModelSpec, rank: int, scoring: Scoring, at: Allocation) -> None:
        plan = ray.get(*scoring.boxed_plan)
        decoders = Decoders.beside(at.device, int(at.trainer["CPU"]), plan.samples)
        super().__init__(plan, InputMaker(settings, spec, rank, decoders), rank, at.device)
        self._scoring, self._coordinator = scoring, scoring.coordinator

    def _request(self, step: int) -> Callable[[], Delivery]:
        return partial(self._delivery, step, self._coordinator.choice.remote(step, self.rank))

    def _delivery(self, step: int, choice: Any) -> Delivery:
        own = ray.get(choice)
        pieces = self._scoring.handed_over(self._plan, step, own.picks) if self._selection.reads_pixels else ()
        return self._receiver.delivery(step, own, pieces)

    def _send(self, step: int, weights: np.ndarray) -> None:
        # In a list, Ray passes the reference on and not the bytes.
        self._coordinator.take_weights.remote(step, [ray.put(weights)])


def work(launch: Launch, allocation: Allocation, selection: Selection | None) -> None:
    """The first rank brings the selection."""
    rank = ray.train.get_context().get_world_rank()
    torch.set_num_threads(int(allocation.trainer["CPU"]))
    device = _own_device(allocation)
    _store = join_ranks(device.kind) if launch.settings.workers > 1 else None
    run = open_run(launch.run)
    dataset = open_dataset(launch.dataset, run.record.dataset_version)

    def start_feed(phase: TrainSettings, spec: ModelSpec) -> Feed:
        job = scoring_job(
            [dataset, *run.further_datasets()], phase, spec, "cuda" if allocation.scorer.get("GPU") else "cpu"
        )
        return RayFeed(phase, spec, rank, broadcast_from_rank_zero(selection and selection.begin(job)), allocation)

    listener, tell = Listener(run.store, node_warnings()), (lambda _: None) if rank else launch.tell
    # The ranks on a machine share its memory, and a trainer may share its GPU with scorers.
    share = allocation.trainer.get("GPU", 1 / ray.train.get_context().get_local_world_size())
    try:
        with closing(listener):
            train_rank(run, dataset, launch.settings, device, start_feed, tell, None if rank else listener, share)
    except torch.OutOfMemoryError as error:
        cause = str(getattr(error, "cause", error)).partition(". ")[0]
        raise PairloomError(
            f"{cause}; lower micro_batch, or set activation_checkpointing or parallelism=fsdp"
        ) from None
    except ray.exceptions.RayTaskError as error:
        # A scorer's error arrives wrapped in its traceback.
        if isinstance(error.cause, PairloomError | OSError):
            raise error.cause from error
        raise
    if dist.is_initialized():
        # Not after an error, which the other ranks would take for a lost worker.
        dist.destroy_process_group()


def _own_device(allocation: Allocation) -> Device:
    if "TPU" in allocation.trainer:
        # Unset, XLA would train on the host's CPU.
        os.environ.setdefault("PJRT_DEVICE", "TPU")
    # First, since its refusal ends the run, and an error of torch's would be met again at each restart.
    device = Device(allocation.device)
    if device.kind == "cuda":
        from ray.train.torch import get_device

        torch.cuda.set_device(get_device())
    return device
