"""What trainers and scorers ask of a cluster, and whether it has that."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pairloom.curation.errors import UsageError
from pairloom.trainer.settings import TrainSettings

_MOST_CPUS_ON_A_CLUSTER = 8
# More than half, so that two trainers never share a GPU.
_TRAINER_GPU_SHARE = 0.6


class Allocation(NamedTuple):
    device: str
    cpus: int
    trainer_accelerators: dict[str, float]
    scorer_gpus: float


def allocate(settings: TrainSettings, nodes: Sequence[Mapping[str, float]], own_cluster: bool) -> Allocation:
    """Ray would wait for ever for what a cluster does not have."""
    workers, scorers = settings.workers, settings.selection.scorers
    gpus, tpus = (int(sum(node.get(name, 0) for node in nodes)) for name in ("GPU", "TPU"))
    node_cpus = [int(node.get("CPU", 0)) for node in nodes]

    def fits(cpus: int) -> bool:
        return sum(count // cpus for count in node_cpus) >= workers + scorers

    most = max(node_cpus) if own_cluster else _MOST_CPUS_ON_A_CLUSTER
    cpus = settings.cpus or next(filter(fits, range(most, 1, -1)), 1)
    if not fits(cpus):
        raise UsageError(
            f"{workers} worker(s) and {scorers} scorer(s) need {cpus} CPU(s) each, {cpus * (workers + scorers)} in "
            f"all; the cluster's {len(nodes)} node(s) have {sum(node_cpus)}, at most {max(node_cpus)} on one"
        )
    device = settings.device if settings.device != "auto" else "cuda" if gpus else "xla" if tpus else "cpu"
    if device != "cuda":
        on_one_host = max(node.get("TPU", 0) for node in nodes)
        return Allocation(device, cpus, {"TPU": on_one_host} if device == "xla" and tpus else {}, 0)
    if gpus < workers:
        raise UsageError(f"{workers} worker(s) need a GPU each; the cluster has {gpus}")
    if not settings.selection.uses_student:
        return Allocation(device, cpus, {"GPU": 1}, 0)
    if gpus >= workers + scorers:
        return Allocation(device, cpus, {"GPU": 1}, 1)
    share = math.floor(100 * (1 - _TRAINER_GPU_SHARE) / math.ceil(scorers / workers)) / 100
    return Allocation(device, cpus, {"GPU": _TRAINER_GPU_SHARE}, share)
