"""What trainers and scorers ask of a cluster, and whether it has that."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pairloom.curation.core.errors import UsageError
from pairloom.trainer.config.settings import TrainSettings

Resources = dict[str, float]
ACCELERATORS = {"GPU": "cuda", "TPU": "xla"}
"""Ray's name for each, and the `device` that uses it."""

_MOST_CPUS_ON_A_CLUSTER = 8
# More than half, so that two trainers never share a GPU.
_TRAINER_GPU_SHARE = 0.6
_ROUNDING = 1e-6


class Allocation(NamedTuple):
    device: str
    trainer: Resources
    scorer: Resources


class Node(NamedTuple):
    name: str
    resources: Resources
    unusable: list[str]
    """The accelerators that Ray counts there, but that torch cannot use."""
    labels: Mapping[str, str] = {}


class Slice(NamedTuple):
    """A kind of TPU slice, as Ray Train names it."""

    topology: str
    accelerator_type: str


def usable_resources(settings: TrainSettings, nodes: Sequence[Node], tell: Callable[[str], None]) -> list[Resources]:
    """Ray counts an accelerator that it can see, whatever the driver and the build of torch."""
    marks = {settings.trainer_resource, settings.selection.resource}
    eligible = [node for node in nodes if None in marks or marks & node.resources.keys()]
    for name, device in ACCELERATORS.items():
        having = [node for node in eligible if node.resources.get(name)]
        if not (broken := [node.name for node in having if name in node.unusable]):
            continue
        problem = f"Ray counts a {name} on {', '.join(broken)}, but torch cannot use it there"
        is_asked_for = settings.device == device or (name == "GPU" and settings.selection.gpus)
        # Ray would place a process on any node that has one.
        if is_asked_for or (settings.device == "auto" and len(broken) < len(having)):
            raise UsageError(f"{problem}; check the driver and the build of torch, or set device=cpu")
        if settings.device == "auto":
            tell(f"{problem}, so training does without it.")
    return [{name: amount for name, amount in node.resources.items() if name not in node.unusable} for node in nodes]


def slice_for(workers: int, nodes: Sequence[Node]) -> Slice | None:
    """For workers on TPUs. The hosts of a slice wait for each other, so the workers must take exactly one."""
    hosts = defaultdict(list)
    for number, node in enumerate(nodes):
        if node.resources.get("TPU"):
            hosts[node.labels.get("ray.io/tpu-slice-name", number)].append(node)
    for own in hosts.values():
        topology, kind = (own[0].labels.get(f"ray.io/{label}") for label in ("tpu-topology", "accelerator-type"))
        chips = sum(node.resources["TPU"] for node in own)
        if len(own) == workers and (not topology or chips >= math.prod(map(int, topology.split("x")))):
            if workers == 1:
                return None
            if topology and kind:
                return Slice(topology, kind)
    found = ", ".join(
        f"{len(own)} of {own[0].labels.get('ray.io/tpu-topology', 'unknown shape')}" for own in hosts.values()
    )
    raise UsageError(
        f"workers={workers} must be the number of hosts of a whole TPU slice; the cluster has hosts: {found}"
    )


def allocate(settings: TrainSettings, nodes: Sequence[Mapping[str, float]], own_cluster: bool) -> Allocation:
    """Ray would wait for ever for what a cluster does not have."""
    selection = settings.selection
    device, trainer, scorer = _accelerators(settings, nodes)
    trainer |= {name: 1 for name in [settings.trainer_resource] if name}
    scorer |= {name: 1 for name in [selection.resource] if name}
    most = int(max(node.get("CPU", 0) for node in nodes)) if own_cluster else _MOST_CPUS_ON_A_CLUSTER
    for cpus in [settings.cpus] if settings.cpus else range(max(1, most), 0, -1):
        allocation = Allocation(device, {"CPU": cpus} | trainer, {"CPU": selection.cpus or cpus} | scorer)
        if _fits([allocation.trainer] * settings.workers + [allocation.scorer] * selection.actors, nodes):
            return allocation
    groups = ((settings.workers, allocation.trainer), (selection.actors, allocation.scorer))
    names = allocation.trainer | allocation.scorer
    needed = {name: sum(count * each.get(name, 0) for count, each in groups) for name in names}
    total, largest = ({name: of(node.get(name, 0) for node in nodes) for name in names} for of in (sum, max))
    raise UsageError(
        f"{settings.workers} worker(s) with {_listed(allocation.trainer)} each and {selection.actors} scorer(s) with "
        f"{_listed(allocation.scorer)} each need {_listed(needed)} in all; the cluster's {len(nodes)} node(s) have "
        f"{_listed(total)}, and at most {_listed(largest)} on one"
        + ("; a part of a GPU must fit on a single GPU" if allocation.scorer.get("GPU", 0) % 1 else "")
    )


def _accelerators(settings: TrainSettings, nodes: Sequence[Mapping[str, float]]) -> tuple[str, Resources, Resources]:
    workers, selection = settings.workers, settings.selection
    gpus, tpus = (int(sum(node.get(name, 0) for node in nodes)) for name in ("GPU", "TPU"))
    device = settings.device if settings.device != "auto" else "cuda" if gpus else "xla" if tpus else "cpu"
    # Some settings do not go with the device that `auto` turns out to be.
    settings.changed({"device": device})
    if selection.gpus and selection.gpus > 1 and selection.gpus % 1:
        raise UsageError(f"selection.gpus={selection.gpus:g}: Ray gives out a part of one GPU, or whole ones")
    asked = {"GPU": selection.gpus} if selection.gpus else {}
    if device != "cuda":
        on_one_host = max(node.get("TPU", 0) for node in nodes)
        return device, {"TPU": on_one_host} if device == "xla" and tpus else {}, asked
    runs_a_model = selection.reads_pixels
    if selection.gpus is not None or not runs_a_model:
        return device, {"GPU": 1}, asked
    if gpus >= workers + selection.actors:
        return device, {"GPU": 1}, {"GPU": 1}
    if selection.resource or gpus < workers:
        # Scorers with nodes of their own do not share the trainers' GPUs.
        return device, {"GPU": 1}, {}
    share = math.floor(100 * (1 - _TRAINER_GPU_SHARE) / math.ceil(selection.actors / workers)) / 100
    return device, {"GPU": _TRAINER_GPU_SHARE}, {"GPU": share}


def _fits(processes: Sequence[Resources], nodes: Sequence[Mapping[str, float]]) -> bool:
    """Packs them in the order in which they start: trainers first."""
    free = [(dict(node), [1.0] * int(node.get("GPU", 0))) for node in nodes]
    for needs in processes:
        for node, gpus in free:
            has_room = all(node.get(name, 0) + _ROUNDING >= needs[name] for name in needs)
            if has_room and _take_gpus(gpus, needs.get("GPU", 0)):
                node.update({name: node[name] - amount for name, amount in needs.items()})
                break
        else:
            return False
    return True


def _take_gpus(free: list[float], amount: float) -> bool:
    """As Ray does: whole GPUs, or a part of the fullest one that has room for it."""
    each, count = min(amount, 1), math.ceil(amount)
    roomy = sorted((gpu for gpu, left in enumerate(free) if left + _ROUNDING >= each), key=free.__getitem__)
    if len(roomy) < count:
        return False
    for gpu in roomy[:count]:
        free[gpu] -= each
    return True


def _listed(resources: Mapping[str, float]) -> str:
    return ", ".join(f"{amount:g} {name}" for name, amount in resources.items())
