"""Spreads a network over the ranks: whole copies of it (DDP), or a share of every parameter (FSDP)."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from pairloom.curation.models.devices import Device, on_cpu
from pairloom.curation.models.layers import Unit
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.distributed.ranks import rank_count

# Of one kind of layer: each NaFlex length and each view, with and without a gradient.
_MOST_SHAPES = 64


def spread(network: nn.Module, settings: TrainSettings, device: Device, sharded: bool) -> nn.Module:
    """The module to call in its place. Its backward pass leaves the mean of the ranks' gradients."""
    units: list[Any] = [module for module in network.modules() if isinstance(module, Unit)]
    for unit in units:
        if settings.compile and device.kind != "xla":
            # Layers of one kind share their compiled code, so the wait does not grow with the depth.
            unit.forward = torch.compile(unit.forward, dynamic=False)
            torch._dynamo.config.recompile_limit = _MOST_SHAPES
        if settings.activation_checkpointing:
            unit.forward = partial(device.recomputed, unit.forward)
    if sharded and device.kind != "xla" and torch.distributed.is_initialized():
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        mesh = init_device_mesh(device.kind, (rank_count(),))
        # Layers travel in the precision of their products. Gradients, token tables and heads stay in float32.
        working = getattr(torch, device.float_precision(settings.precision))
        for unit in units:
            fully_shard(unit, mesh=mesh, mp_policy=MixedPrecisionPolicy(working, reduce_dtype=torch.float32))
        fully_shard(network, mesh=mesh)
        return network
    network.to(device.torch)
    if device.kind != "xla" and rank_count() > 1:
        # Every rank starts from the same weights. A loss may leave a whole tower without a gradient.
        return DistributedDataParallel(network, init_sync=False, broadcast_buffers=False, find_unused_parameters=True)
    for parameter in network.parameters() if sharded else ():
        device.spread_rows(parameter)
    return network


def accumulating(network: nn.Module, more_to_come: bool) -> AbstractContextManager[Any]:
    """DDP averages once, after the last micro-batch. FSDP does after each, or it would hold whole gradients."""
    return network.no_sync() if more_to_come and isinstance(network, DistributedDataParallel) else nullcontext()


def is_sharded(tensor: torch.Tensor) -> bool:
    return hasattr(tensor, "full_tensor")


def whole(tensor: Any) -> torch.Tensor:
    """Every rank must ask at once."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def gathered(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    # The ranks must ask in one order, and safetensors gives each process its own.
    return {name: on_cpu(whole(tensors[name].detach())).contiguous() for name in sorted(tensors)}


def split_like(parameter: Any, tensor: torch.Tensor) -> torch.Tensor:
    """This rank's share of a whole tensor, if it goes with a sharded parameter value by value."""
    if not is_sharded(parameter) or tensor.shape != parameter.shape:
        return tensor
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(tensor, parameter.device_mesh, parameter.placements, src_data_rank=None)


def empty_for(parameter: Any, tensor: torch.Tensor) -> torch.Tensor:
    """Room for what `split_like` would give."""
    if is_sharded(parameter) and tensor.shape == parameter.shape:
        return torch.empty_like(parameter, dtype=tensor.dtype)
    return torch.empty_like(tensor, device="cpu")


def clip_gradients(parameters: Iterable[nn.Parameter], limit: float) -> torch.Tensor:
    """Returns the norm before clipping."""
    kinds = defaultdict(list)
    for parameter in parameters:
        if parameter.grad is not None:
            kinds[is_sharded(parameter)].append(parameter.grad)
    norm = torch.stack([whole(nn.utils.get_total_norm(kind)) for kind in kinds.values()]).norm()
    factor = (limit / (norm + 1e-6)).clamp(max=1)
    for kind in kinds.values():
        torch._foreach_mul_([each.to_local() if is_sharded(each) else each for each in kind], factor)  # type: ignore[attr-defined]
    return norm
