"""What each Ray Train worker runs: the training loop, fed by the scorer actors."""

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
from pairloom.curation.selection.actors import start_selection
from pairloom.curation.selection.scorer import Delivery
from pairloom.trainer.batches import Feed, scoring_plan
from pairloom.trainer.cluster.launch import Launch
from pairloom.trainer.cluster.rendezvous import join_ranks
from pairloom.trainer.cluster.resources import Allocation
from pairloom.trainer.loop import train_rank
from pairloom.trainer.runs import open_run
from pairloom.trainer.settings import TrainSettings
from pairloom.trainer.students import Description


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


def work(launch: Launch, allocation: Allocation) -> None:
    if launch.failure():
        return
    settings, rank = launch.settings, ray.train.get_context().get_world_rank()
    torch.set_num_threads(int(allocation.trainer["CPU"]))

    dispatchers: list[Any] = []

    def start_feed(phase: TrainSettings, description: Description) -> Feed:
        if rank == 0:
            # The scorers of the phase before hold the resources that the new ones need, and end with their dispatcher.
            while dispatchers:
                ray.kill(dispatchers.pop())
            kind, threads = "cuda" if "GPU" in allocation.scorer else "cpu", int(allocation.scorer["CPU"])
            plan = scoring_plan(dataset, phase, description, kind, threads)
            dispatchers.append(start_selection(plan, allocation.scorer))
        return RayFeed(dataset, phase, description, rank, broadcast_from_rank_zero(next(iter(dispatchers), None)))

    try:
        if allocation.device == "cuda":
            _use_own_gpu()
        device = Device(allocation.device)
        _store = join_ranks(device.kind) if settings.workers > 1 else None
        run = open_run(launch.run)
        dataset = open_dataset(launch.dataset, run.record.dataset_version)
        train_rank(run, dataset, settings, device, start_feed)
    except (PairloomError, OSError) as error:
        # An error from a scorer arrives wrapped in its traceback.
        launch.record_failure(getattr(error, "cause", error))
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()


def _use_own_gpu() -> None:
    from ray.train.torch import get_device

    torch.cuda.set_device(get_device())
