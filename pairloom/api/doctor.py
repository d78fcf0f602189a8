"""Checks that a machine, its storage and its clusters are fit for jobs, and says what to fix."""

import os
import shutil
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import loky

from pairloom.curation.core.config import read_config, resolve
from pairloom.curation.core.credentials import masked
from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.curation.core.locations import Location, listed
from pairloom.curation.core.store import Store
from pairloom.curation.models.locating import DEFAULT_REFERENCE, model_folder
from pairloom.pipelines.engine.cluster import Cluster
from pairloom.trainer.config.recipes import DEFAULT_RECIPE, recipe_settings
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.distributed.cluster.inspection import inspect_cluster
from pairloom.trainer.distributed.cluster.resources import allocate, slice_for, usable_resources

_PROBE = "probe"
_LEAST_FREE_BYTES = 5 * 10**9
_LEAST_SHARED_MEMORY_BYTES = 10**9


class Finding(NamedTuple):
    subject: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    fix: str = ""


def examine(
    locations: Location | Sequence[Location] = ".",
    *,
    models: Sequence[str] | None = None,
    download: bool = False,
    scheduler: str | None = None,
    address: str | None = None,
    recipe: str | None = None,
    settings: Mapping[str, Any] | None = None,
    config: Location | None = None,
) -> list[Finding]:
    """Checks this machine, the models (by default the reference), the locations and any Dask or Ray cluster.

    `recipe`, `settings` and `config` describe the training that must fit. It leaves nothing behind in the locations,
    and uses the network only for what it is given.
    """
    training = resolve(TrainSettings, recipe_settings(recipe or DEFAULT_RECIPE), read_config(config), settings or {})
    # On a cluster, the devices that count are the workers'.
    fix = "install the driver and a torch built for it, or set device=cpu"
    findings = [_machine(), _tried("devices", fix, partial(_devices, "auto" if address else training.device))]
    for name in [DEFAULT_REFERENCE] if models is None else listed(models):
        fix = "check the name; for a gated model set HF_TOKEN; offline, copy its folder here and give that"
        findings.append(_tried(f"model {name}", fix, partial(_model, name, download)))
    with ExitStack() as cleaning:
        probes: list[Store] = []
        for location in listed(locations):
            fix = "let this user write there; an object store needs its extra, and credentials in the environment"
            findings.append(_tried(f"storage {masked(location)}", fix, partial(_storage, location, probes, cleaning)))
        if scheduler:
            fix = "start a scheduler and workers with this pairloom, and give all the same mounts and credentials"
            findings.append(_tried("Dask cluster", fix, partial(_dask, scheduler, probes)))
        if address:
            fix = "check the address, that RAY_AUTH_TOKEN is the cluster's, and that Ray and Python are its versions"
            findings.append(_tried("Ray cluster", fix, partial(_ray, address, probes, training)))
    return findings


def _tried(subject: str, fix: str, check: Callable[[str], Finding]) -> Finding:
    try:
        return check(subject)
    except Exception as error:
        # Each store and driver has errors of its own, and one failure must not hide the other findings.
        return Finding(subject, "failed", masked(" ".join(str(error).split())) or type(error).__name__, fix)


def _machine() -> Finding:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    detail = f"{loky.cpu_count()} cores, {memory / 1e9:.0f} GB of memory"
    if os.path.isdir("/dev/shm") and (shared := shutil.disk_usage("/dev/shm").total) < _LEAST_SHARED_MEMORY_BYTES:
        fix = "Ray passes batches through it: use `docker run --shm-size=2g`, or mount memory there"
        return Finding("machine", "warning", f"{detail}; /dev/shm has only {shared / 1e6:.0f} MB", fix)
    return Finding("machine", "ok", detail)


def _devices(kind: str, subject: str) -> Finding:
    import torch

    from pairloom.curation.models.devices import Device

    device = Device(kind)
    ones = torch.ones(8, 8).to(device.torch)
    if (ones @ ones).sum().item() != 8**3:
        raise PairloomError(f"{device.kind} multiplies wrongly")
    names = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    detail = ", ".join([f"torch {torch.__version__} on {device.kind}", *names])
    detail += "; bfloat16 is fast" if device.gains_from_bfloat16 else "; bfloat16 is not fast"
    if kind == "auto" and device.kind == "cpu" and shutil.which("nvidia-smi"):
        fix = "update the driver, or install a torch built for CUDA" if torch.version.cuda else "install torch for CUDA"
        return Finding(subject, "warning", f"{detail}; NVIDIA's driver is here, but torch finds no GPU", fix)
    return Finding(subject, "ok", detail)


def _model(name: str, download: bool, subject: str) -> Finding:
    from huggingface_hub import try_to_load_from_cache

    if not (download or os.path.isdir(name)):
        if not isinstance(cached := try_to_load_from_cache(name, "config.json"), str):
            fix = f"the first job that needs it downloads it; to do that now: pairloom doctor --model {name} --download"
            return Finding(subject, "warning", "not on this machine", fix)
        name = os.path.dirname(cached)
    return Finding(subject, "ok", f"in {model_folder(name)}")


def _storage(location: str, probes: list[Store], cleaning: ExitStack, subject: str) -> Finding:
    store = Store(location)
    store.check_shared()
    if store.is_local:
        # A folder that a job would make is not made here.
        store = Store(next(path for path in (Path(store.root), *Path(store.root).parents) if path.exists()))
    probe = Store(store.url(f".pairloom-doctor-{uuid.uuid4().hex}"))
    probe.write(_PROBE, b"pairloom")
    cleaning.callback(probe.remove, "")
    probes.append(probe)
    if probe.read_ranges([(_PROBE, 4, 4)]) != [b"loom"] or _PROBE not in probe.names():
        raise PairloomError("what was written cannot be read back")
    probe.write("version", b"", exclusive=True)
    with suppress(FileExistsError):
        probe.write("version", b"", exclusive=True)
        fix = "use a store with conditional writes, or never run two jobs on one dataset at once"
        return Finding(subject, "warning", "it lets two writers create the same file", fix)
    if not store.is_local:
        return Finding(subject, "ok", "writes, ranged reads and atomic creation work")
    free = shutil.disk_usage(store.root).free
    if free < _LEAST_FREE_BYTES:
        return Finding(subject, "warning", f"only {free / 1e9:.1f} GB are free", "free some, as with `pairloom gc`")
    return Finding(subject, "ok", f"writes, ranged reads and atomic creation work; {free / 1e9:,.0f} GB are free")


def _dask(scheduler: str, probes: Sequence[Store], subject: str) -> Finding:
    cluster = Cluster(scheduler, workers=1)
    try:
        for probe in probes:
            cluster.check_workers(probe, "dask")
        return Finding(subject, "ok", f"{cluster.threads} worker thread(s), which see {len(probes)} location(s)")
    finally:
        cluster.close()


def _ray(address: str, probes: Sequence[Store], settings: TrainSettings, subject: str) -> Finding:
    nodes = inspect_cluster(address, [probe.url(_PROBE) for probe in probes])
    if objections := [f"node {node.name}: {objection}" for node, objection in nodes if objection]:
        return Finding(
            subject, "failed", "; ".join(objections), "give all nodes the same image, mounts and credentials"
        )
    unused: list[str] = []
    try:
        usable = usable_resources(settings, [node for node, _ in nodes], unused.append)
    except UsageError as error:
        return Finding(subject, "failed", str(error), "give those nodes the image for their accelerator")
    try:
        allocation = allocate(settings, usable, own_cluster=False)
        if "TPU" in allocation.trainer:
            slice_for(settings.workers, [node for node, _ in nodes])
    except UsageError as error:
        return Finding(subject, "failed", str(error), "add nodes, or lower workers, selection.scorers or cpus")
    if unused:
        return Finding(subject, "warning", " ".join(unused), "check the driver and the build of torch on those nodes")
    fits = f"{settings.workers} worker(s) on {allocation.device} and {settings.selection.scorers} scorer(s)"
    return Finding(subject, "ok", f"{len(nodes)} node(s) see {len(probes)} location(s), and have room for {fits}")
