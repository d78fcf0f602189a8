"""Lets the ranks find each other through Ray. torch's own store would listen on every interface, without a password."""

import os
from collections.abc import Sequence
from typing import Any

import psutil
import ray
import ray.train
import torch.distributed as dist
from ray.train.collective import broadcast_from_rank_zero

from pairloom.trainer.distributed.cluster.key_value import KeyValueActor
from pairloom.trainer.distributed.ranks import LONGEST_WAIT


class _RayStore(dist.Store):
    def __init__(self, actor: Any) -> None:
        super().__init__()
        self._actor = actor

    def set(self, key: str, value: Any) -> None:
        ray.get(self._actor.set.remote(key, value.encode() if isinstance(value, str) else bytes(value)))

    def get(self, key: str) -> bytes:
        return ray.get(self._actor.get.remote(key), timeout=LONGEST_WAIT.total_seconds())

    def add(self, key: str, value: int) -> int:
        return ray.get(self._actor.add.remote(key, value))

    def check(self, keys: Sequence[str]) -> bool:
        return ray.get(self._actor.has.remote(keys))

    def wait(self, keys: Sequence[str], timeout: Any = None) -> None:
        for key in keys:
            self.get(key)


def join_ranks(device_kind: str) -> dist.Store:
    """Returns the store, which must be kept for as long as the group is."""
    context = ray.train.get_context()
    rank = context.get_world_rank()
    actor = ray.remote(num_cpus=0, scheduling_strategy="DEFAULT")(KeyValueActor).remote() if rank == 0 else None
    store = _RayStore(broadcast_from_rank_zero(actor))
    _name_interface()
    backend = "nccl" if device_kind == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=context.get_world_size(), timeout=LONGEST_WAIT)
    return store


def _name_interface() -> None:
    """Gloo would go by the host's name, which on many machines stands for loopback."""
    own = ray.util.get_node_ip_address()
    for name, addresses in psutil.net_if_addrs().items():
        if any(each.address == own for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
