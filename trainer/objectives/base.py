"""What a loss is to the learner."""

from abc import ABC, abstractmethod
from copy import deepcopy

import torch
from torch import nn

from pairloom.curation.models.devices import Device
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.data.raw_batch import Inputs, RawBatch
from pairloom.trainer.model.student import ModelSpec, Student, Tensors


class Objective(nn.Module, ABC):
    """Is on for whole phases. Its parameters are trained, and its whole state is checkpointed and handed on.

    It reaches the student through `self.student`, and keeps no part of it as an attribute of its own.
    """

    weights: dict[str, float]
    """The factor of each of its losses in the total, by the name that the metrics give it."""

    def __init__(self, student: Student, settings: TrainSettings, device: Device) -> None:
        super().__init__()
        self.student, self.settings, self.device = student, settings, device

    @classmethod
    @abstractmethod
    def is_on(cls, settings: TrainSettings) -> bool: ...

    @classmethod
    def inputs(cls, raw: RawBatch, spec: ModelSpec, made: Inputs) -> Inputs:
        """Arrays to add to those made so far, or to replace them. Runs on a thread, ahead of the step."""
        return {}

    def pair_losses(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        """Losses in which each pair counts alone, as means over a micro-batch. Runs under autocast."""
        return {}

    def targets(self, inputs: Tensors) -> Tensors:
        """What `batch_losses` needs of each pair besides the student's outputs. Runs under autocast, once."""
        return {}

    def batch_losses(self, outputs: Tensors) -> Tensors:
        """Losses that compare pairs, from the outputs and targets of all of this rank's, in float32.

        Their mean over ranks is the whole batch's. Of parameters, they may use the temperature and bias alone.
        """
        return {}

    def after_update(self) -> None:
        """For moving averages and queues."""

    def measures(self) -> Tensors:
        """Scalars for the metrics."""
        return {}


def frozen_copy[ModuleT: nn.Module](module: ModuleT) -> ModuleT:
    return deepcopy(module).requires_grad_(False)


@torch.no_grad()
def follow(average: nn.Module, module: nn.Module, momentum: float) -> None:
    """One step of an exponential moving average."""
    for kept, current in zip(average.parameters(), module.parameters(), strict=True):
        kept.lerp_(current, 1 - momentum)
