"""What trainers and scorers ask of a cluster, and whether it has that."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pairloom.curation.core.errors import UsageError
from pairloom.trainer.config.settings import TrainSettings

Resources = dict[str, float]

_MOST_CPUS_ON_A_CLUSTER = 8
# More than half, so that two trainers never share a GPU.
_TRAINER_GPU_SHARE = 0.6
_ROUNDING = 1e-6


class Allocation(NamedTuple):
    device: str
    trainer: Resources
    scorer: Resources


def allocate(settings: TrainSettings, nodes: Sequence[Mapping[str, float]], own_cluster: bool) -> Allocation:
    """Ray would wait for ever for what a cluster does not have."""
    selection = settings.selection
    device, trainer, scorer = _accelerators(settings, nodes)
    trainer |= {name: 1 for name in [settings.trainer_resource] if name}
    scorer |= {name: 1 for name in [selection.resource] if name}
    most = int(max(node.get("CPU", 0) for node in nodes)) if own_cluster else _MOST_CPUS_ON_A_CLUSTER
    for cpus in [settings.cpus] if settings.cpus else range(max(1, most), 0, -1):
        allocation = Allocation(device, {"CPU": cpus} | trainer, {"CPU": selection.cpus or cpus} | scorer)
        if _fits([allocation.trainer] * settings.workers + [allocation.scorer] * selection.scorers, nodes):
            return allocation
    groups = ((settings.workers, allocation.trainer), (selection.scorers, allocation.scorer))
    names = allocation.trainer | allocation.scorer
    needed = {name: sum(count * each.get(name, 0) for count, each in groups) for name in names}
    total, largest = ({name: of(node.get(name, 0) for node in nodes) for name in names} for of in (sum, max))
    raise UsageError(
        f"{settings.workers} worker(s) with {_listed(allocation.trainer)} each and {selection.scorers} scorer(s) with "
        f"{_listed(allocation.scorer)} each need {_listed(needed)} in all; the cluster's {len(nodes)} node(s) have "
        f"{_listed(total)}, and at most {_listed(largest)} on one"
    )


def _accelerators(settings: TrainSettings, nodes: Sequence[Mapping[str, float]]) -> tuple[str, Resources, Resources]:
    workers, selection = settings.workers, settings.selection
    gpus, tpus = (int(sum(node.get(name, 0) for node in nodes)) for name in ("GPU", "TPU"))
    device = settings.device if settings.device != "auto" else "cuda" if gpus else "xla" if tpus else "cpu"
    # Some settings do not go with the device that `auto` turns out to be.
    settings.changed({"device": device})
    asked = {"GPU": selection.gpus} if selection.gpus else {}
    if device != "cuda":
        on_one_host = max(node.get("TPU", 0) for node in nodes)
        return device, {"TPU": on_one_host} if device == "xla" and tpus else {}, asked
    runs_a_model = selection.uses_student or selection.reference
    if selection.gpus is not None or not runs_a_model:
        return device, {"GPU": 1}, asked
    if gpus >= workers + selection.scorers:
        return device, {"GPU": 1}, {"GPU": 1}
    if selection.resource or gpus < workers:
        # Scorers with nodes of their own do not share the trainers' GPUs.
        return device, {"GPU": 1}, {}
    share = math.floor(100 * (1 - _TRAINER_GPU_SHARE) / math.ceil(selection.scorers / workers)) / 100
    return device, {"GPU": _TRAINER_GPU_SHARE}, {"GPU": share}


def _fits(processes: Sequence[Resources], nodes: Sequence[Mapping[str, float]]) -> bool:
    """Packs them in the order in which they start: trainers first."""
    free = [dict(node) for node in nodes]
    for needs in processes:
        roomy = (node for node in free if all(node.get(name, 0) + _ROUNDING >= needs[name] for name in needs))
        if (node := next(roomy, None)) is None:
            return False
        node.update({name: node[name] - amount for name, amount in needs.items()})
    return True


def _listed(resources: Mapping[str, float]) -> str:
    return ", ".join(f"{amount:g} {name}" for name, amount in resources.items())
