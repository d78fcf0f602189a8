"""AdamW and its schedule, as SigLIP 2 uses them."""

import math

import torch
from torch import nn

from pairloom.curation.models.devices import Device
from pairloom.trainer.settings import OptimizerSettings


def is_kernel(name: str, parameter: nn.Parameter) -> bool:
    """Biases, norms, token and position tables, the pooling query, temperature and bias are not decayed."""
    return parameter.dim() > 1 and name.endswith("weight") and "token_embedding" not in name


def build_optimizer(towers: nn.Module, settings: OptimizerSettings, device: Device) -> torch.optim.AdamW:
    groups = [
        {
            "params": [(name, value) for name, value in towers.named_parameters() if is_kernel(name, value) == decayed],
            "weight_decay": settings.weight_decay if decayed else 0.0,
        }
        for decayed in (True, False)
    ]
    return torch.optim.AdamW(groups, lr=settings.learning_rate, betas=(0.9, settings.beta2), **device.optimizer_options)


def learning_rate(step: int, steps: int, settings: OptimizerSettings) -> float:
    """For steps 1 to `steps`. It is never 0, which would waste an update."""
    warmup = math.ceil(settings.warmup * steps)
    if step <= warmup:
        return settings.learning_rate * step / warmup
    return settings.learning_rate * (1 + math.cos(math.pi * (step - 1 - warmup) / (steps - warmup))) / 2
