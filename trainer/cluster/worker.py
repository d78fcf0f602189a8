"""What each Ray Train worker runs: the training loop, fed by the scorer actors."""

import os
from collections.abc import Callable
from typing import Any

import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.collective import broadcast_from_rank_zero

from pairloom.curation.dataset.reader import Dataset, open_dataset
from pairloom.curation.errors import PairloomError
from pairloom.curation.models.devices import Device
from pairloom.curation.selection.actors import Selection
from pairloom.curation.selection.scorer import Delivery
from pairloom.trainer.batches import Feed
from pairloom.trainer.cluster.launch import Launch
from pairloom.trainer.cluster.rendezvous import join_ranks
from pairloom.trainer.cluster.resources import Allocation
from pairloom.trainer.description import Description
from pairloom.trainer.loop import train_rank
from pairloom.trainer.runs import open_run
from pairloom.trainer.scoring import scoring_job
from pairloom.trainer.settings import TrainSettings


class RayFeed(Feed):
    def __init__(
        self, dataset: Dataset, settings: TrainSettings, description: Description, rank: int, dispatcher: Any
    ) -> None:
        super().__init__(dataset, settings, description, rank)
        self._dispatcher = dispatcher

    def _request(self, step: int) -> Callable[[], list[Delivery]]:
        references = self._dispatcher.deliveries.remote(step, self.rank)
        return lambda: ray.get(ray.get(references))

    def _send(self, step: int, weights: bytes) -> None:
        # In a list, Ray passes the reference on and not the bytes.
        self._dispatcher.take_weights.remote(step, [ray.put(weights)])


def work(launch: Launch, allocation: Allocation, selection: Selection | None) -> None:
    """The first rank brings the selection."""
    rank = ray.train.get_context().get_world_rank()
    torch.set_num_threads(int(allocation.trainer["CPU"]))
    device = _own_device(allocation)
    _store = join_ranks(device.kind) if launch.settings.workers > 1 else None
    run = open_run(launch.run)
    dataset = open_dataset(launch.dataset, run.record.dataset_version)

    def start_feed(phase: TrainSettings, description: Description) -> Feed:
        job = scoring_job(dataset, phase, description, "cuda" if allocation.scorer.get("GPU") else "cpu")
        return RayFeed(dataset, phase, description, rank, broadcast_from_rank_zero(selection and selection.begin(job)))

    try:
        train_rank(run, dataset, launch.settings, device, start_feed, launch.tell if selection else lambda _: None)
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
        os.environ["PJRT_DEVICE"] = "TPU"
    if allocation.device == "cuda":
        from ray.train.torch import get_device

        torch.cuda.set_device(get_device())
    return Device(allocation.device)
