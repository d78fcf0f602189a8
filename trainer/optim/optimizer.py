"""The optimizer, and its state in a checkpoint."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import torch
from torch import nn

from pairloom.curation.models.devices import Device
from pairloom.trainer.config.settings import OptimizerSettings
from pairloom.trainer.distributed.parallel import empty_for, split_like


def is_kernel(name: str, parameter: nn.Parameter) -> bool:
    """Biases, norms, token and position tables, the pooling query, temperature and bias are not decayed."""
    return parameter.dim() > 1 and name.endswith("weight") and "token_embedding" not in name


def build_optimizer(
    parameters: Mapping[str, nn.Parameter], settings: OptimizerSettings, device: Device
) -> torch.optim.Optimizer:
    if settings.kind == "shampoo":
        from pairloom.trainer.optim.shampoo import Shampoo

        kernels = {name for name, value in parameters.items() if is_kernel(name, value)}
        return Shampoo(parameters, kernels, settings)
    # A fused kernel takes either sharded tensors or whole ones.
    kinds = defaultdict(list)
    for name, value in parameters.items():
        kinds[is_kernel(name, value), type(value)].append((name, value))
    groups = [
        {"params": named, "weight_decay": settings.weight_decay if decayed else 0.0}
        for (decayed, _), named in kinds.items()
    ]
    return torch.optim.AdamW(groups, settings.learning_rate, (0.9, settings.beta2), **device.optimizer_options)


def optimizer_state(optimizer: torch.optim.Optimizer) -> dict[str, torch.Tensor]:
    """Named PARAMETER/PART, so that it outlives a change of groups. Every part must be a tensor."""
    saved = optimizer.state_dict()
    return {
        f"{name}/{part}": value
        for group in saved["param_groups"]
        for index, name in zip(group["params"], group["param_names"], strict=True)
        for part, value in saved["state"].get(index, {}).items()
    }


def load_optimizer_state(
    optimizer: torch.optim.Optimizer,
    tensors: Mapping[str, torch.Tensor],
    fill: Callable[[dict[str, torch.Tensor]], None] | None = None,
) -> None:
    """A parameter that is not among them starts afresh. With `fill`, they give only their shapes and types."""
    parts: defaultdict[str, dict[str, torch.Tensor]] = defaultdict(dict)
    for key, value in tensors.items():
        name, _, part = key.partition("/")
        parts[name][part] = value
    own: dict[str, torch.Tensor] = {}
    saved, share = optimizer.state_dict(), empty_for if fill else split_like
    for group, live in zip(saved["param_groups"], optimizer.param_groups, strict=True):
        for index, name, parameter in zip(group["params"], group["param_names"], live["params"], strict=True):
            if name in parts:
                saved["state"][index] = {part: share(parameter, value) for part, value in parts[name].items()}
                own |= {f"{name}/{part}": value for part, value in saved["state"][index].items()}
    if fill:
        fill(own)
    optimizer.load_state_dict(saved)
