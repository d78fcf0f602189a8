"""All that training has learned, whole and on the CPU, whatever the devices and the parallelism."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

import safetensors.torch

from pairloom.curation.models.resolution import resized_weights
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.model.loading import SPEC, WEIGHTS
from pairloom.trainer.model.student import ModelSpec, Tensors

OBJECTIVES = "objectives.safetensors"
_PARTS = (WEIGHTS, OBJECTIVES, "optimizer.safetensors")


@dataclass(frozen=True)
class State:
    spec: ModelSpec
    weights: Tensors
    objectives: Tensors = field(default_factory=dict)
    optimizer: Tensors = field(default_factory=dict)

    @classmethod
    def parse(cls, files: Mapping[str, bytes]) -> Self:
        parts = (safetensors.torch.load(files[name]) if name in files else {} for name in _PARTS)
        return cls(ModelSpec.parse(files[SPEC]), *parts)

    def adapted(self, settings: TrainSettings) -> Self:
        """As a phase takes it over. The optimizer forgets what it knew of a parameter that changes shape."""
        spec = self.spec.adapted(settings)
        if spec == self.spec:
            return self
        shapes = self.spec.architecture, spec.architecture
        weights, objectives = (resized_weights(each, *shapes) for each in (self.weights, self.objectives))
        reshaped = {name for name, tensor in weights.items() if tensor.shape != self.weights[name].shape}
        optimizer = {key: value for key, value in self.optimizer.items() if key.partition("/")[0] not in reshaped}
        return type(self)(spec, weights, objectives, optimizer)

    def files(self) -> Iterator[tuple[str, bytes]]:
        yield SPEC, self.spec.serialized()
        for name, tensors in zip(_PARTS, (self.weights, self.objectives, self.optimizer), strict=True):
            if tensors:
                yield name, safetensors.torch.save(tensors)
