"""All that training has learned, whatever the devices and the parallelism."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import safetensors.torch
import torch

from pairloom.curation.models.resolution import resized_weights
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.model.student import ModelSpec, Tensors
from pairloom.trainer.runs.checkpoints import index_name

SPEC = "model.json"
WEIGHTS, OBJECTIVES, OPTIMIZER = "model.safetensors", "objectives.safetensors", "optimizer.safetensors"


@dataclass(frozen=True)
class State:
    spec: ModelSpec
    weights: Tensors
    objectives: Tensors = field(default_factory=dict)
    optimizer: Tensors = field(default_factory=dict)
    fill_optimizer: Callable[[Tensors], None] | None = None
    """If set, `optimizer` has no values yet. This reads them into tensors of the same names, which may be sharded."""

    @classmethod
    def parse(cls, files: Mapping[str, bytes]) -> Self:
        """From a checkpoint's files. A part that is not among them is left empty."""
        weights, objectives = (_whole(*_opened(files, part)) for part in (WEIGHTS, OBJECTIVES))
        return cls(ModelSpec.parse(files[SPEC]), weights, objectives, *_opened(files, OPTIMIZER))

    def adapted(self, settings: TrainSettings) -> Self:
        """As a phase takes it over. The optimizer forgets what it knew of a parameter that changes shape."""
        spec = self.spec.adapted(settings)
        if spec == self.spec:
            return self
        shapes = self.spec.architecture, spec.architecture
        weights, objectives = (resized_weights(each, *shapes) for each in (self.weights, self.objectives))
        reshaped = {name for name, tensor in weights.items() if tensor.shape != self.weights[name].shape}
        optimizer = {key: value for key, value in self.optimizer.items() if key.partition("/")[0] not in reshaped}
        return replace(self, spec=spec, weights=weights, objectives=objectives, optimizer=optimizer)


def _opened(files: Mapping[str, bytes], part: str) -> tuple[Tensors, Callable[[Tensors], None] | None]:
    if index_name(part) not in files:
        return safetensors.torch.load(files[part]) if part in files else {}, None
    # It takes a second to import.
    from pairloom.trainer.runs.sharded import load_into, stored_tensors

    return stored_tensors(files, part), partial(load_into, files, part)


def _whole(tensors: Tensors, fill: Callable[[Tensors], None] | None) -> Tensors:
    if fill:
        fill(tensors := {name: torch.empty_like(each, device="cpu") for name, each in tensors.items()})
    return tensors
