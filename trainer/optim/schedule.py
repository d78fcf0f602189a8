"""The learning rate, as SigLIP 2 schedules it."""

import math

from pairloom.trainer.config.settings import OptimizerSettings


def learning_rate(step: float, steps: int, settings: OptimizerSettings) -> float:
    """For steps 1 to `steps`. It is never 0, which would waste an update."""
    warmup = math.ceil(settings.warmup * steps)
    if step <= warmup:
        return settings.learning_rate * step / warmup
    return settings.learning_rate * (1 + math.cos(math.pi * max(0, step - 1 - warmup) / (steps - warmup))) / 2
