"""What the loop needs to know of the model that it trains, whatever its family."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple, Self

import torch
from pydantic import TypeAdapter
from torch import nn

from pairloom.curation.models.devices import Device
from pairloom.curation.models.inputs import Preprocessor
from pairloom.trainer.draft import Draft, Inputs
from pairloom.trainer.settings import TrainSettings

Tensors = dict[str, torch.Tensor]
PATCH_TOKENS = "patch_tokens"
"""The one output that only `pair_losses` sees: it is too large to keep for a whole batch."""


class Student(NamedTuple):
    blueprint: "Blueprint"
    model: nn.Module
    """What a checkpoint's weights are the state of."""
    network: nn.Module
    """From a batch's inputs to its outputs, both by name, on the model's parameters. It may be the model itself."""


class Blueprint(ABC):
    """A model without its weights. Subclasses are frozen dataclasses, stored as JSON."""

    if TYPE_CHECKING:

        @property
        def preprocessor(self) -> Preprocessor: ...

    @abstractmethod
    def inputs(self, draft: Draft) -> Inputs:
        """The arrays that the network takes."""

    @abstractmethod
    def student(self, weights: Tensors, settings: TrainSettings, device: Device) -> Student:
        """On the CPU, with `requires_grad` set on what is to be trained."""

    def adapted(self, settings: TrainSettings) -> Self:
        """The model as a phase with these settings has it."""
        return self

    def carried_over(self, tensors: Tensors, adapted: Self) -> Tensors:
        """This model's weights, or those of an objective with a copy of it, as they fit the adapted one."""
        return tensors

    @classmethod
    def parse(cls, content: bytes) -> Self:
        return TypeAdapter(cls).validate_json(content)

    def serialized(self) -> bytes:
        return TypeAdapter(type(self)).dump_json(self)
