"""The model that is trained: its shape, the inputs that it takes and the outputs that it gives."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import safetensors.torch
import torch
from pydantic import TypeAdapter
from torch import nn
from torch.nn.functional import normalize

from pairloom.curation.models.architecture import Architecture
from pairloom.curation.models.inputs import Preprocessor
from pairloom.curation.models.naflex import NaFlex
from pairloom.curation.models.siglip import Siglip, Towers
from pairloom.curation.models.vision import ImageTower, patch_count
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.data.augmentation import augmented_pixels
from pairloom.trainer.data.raw_batch import Inputs, RawBatch

Tensors = dict[str, torch.Tensor]

PATCH_TOKENS = "patch_tokens"
"""The one output that only `pair_losses` sees: it is too large to keep for a whole batch."""
VALID_PATCHES = "valid_patches"
"""The output that is false for a NaFlex image's padding."""


class Student(NamedTuple):
    spec: "ModelSpec"
    model: Towers
    """What a checkpoint's weights are the state of."""
    network: nn.Module
    """From a batch's inputs to its outputs, both by name, on the model's parameters."""


@dataclass(frozen=True)
class ModelSpec:
    """A model without its weights. A checkpoint stores it as JSON."""

    architecture: Architecture
    preprocessor: Preprocessor

    @classmethod
    def parse(cls, content: bytes) -> Self:
        return TypeAdapter(cls).validate_json(content)

    def serialized(self) -> bytes:
        return TypeAdapter(type(self)).dump_json(self)

    def with_weights(self, weights: bytes) -> Siglip:
        return Siglip(self.architecture, self.preprocessor, safetensors.torch.load(weights))

    def adapted(self, settings: TrainSettings) -> Self:
        """The model as a phase with these settings has it."""
        wanted, shape = settings.resolution, self.architecture
        if not wanted.changes:
            return self
        side, patch = wanted.image_size or shape.image_size, wanted.patch_size or shape.patch_size
        shape = replace(shape, image_size=side, patch_size=patch)
        naflex = NaFlex(patch_size=patch, length=shape.patches) if wanted.naflex_lengths else None
        return type(self)(shape, replace(self.preprocessor, image_size=side, naflex=naflex))

    def inputs(self, raw: RawBatch) -> Inputs:
        preprocessor, augment = self.preprocessor, raw.settings.augment
        if lengths := raw.settings.resolution.naflex_lengths:
            preprocessor = preprocessor.with_length(raw.draws.shared_choice(lengths))
        pixels, tokens = augmented_pixels(raw, preprocessor), preprocessor.tokens(raw.pairs["text"].to_pylist())
        inputs = {"pixels": pixels, "tokens": tokens}
        if augment.drop_tokens:
            inputs["tokens"] = np.where(raw.draws(tokens.shape[1]) < augment.drop_tokens, preprocessor.pad_id, tokens)
        if augment.drop_patches and not self.architecture.backbone:
            count = patch_count(self.architecture, pixels.shape)
            inputs["kept"] = raw.draws.subsets(count, max(1, round((1 - augment.drop_patches) * count)))
        return inputs

    def student(self, weights: Tensors, settings: TrainSettings) -> Student:
        towers = Siglip(self.architecture, self.preprocessor, weights).towers()
        if settings.model.freeze:
            (towers.visual if settings.model.freeze == "image" else towers.text).eval().requires_grad_(False)
        return Student(self, towers, _Network(towers))


class _Network(nn.Module):
    """Without the temperature and bias, which the losses use outside the network."""

    def __init__(self, towers: Towers) -> None:
        super().__init__()
        self.visual, self.text = towers.visual, towers.text

    def forward(self, inputs: Tensors) -> Tensors:
        outputs = {"text": normalize(self.text(inputs["tokens"]).float())}
        if not isinstance(self.visual, ImageTower):
            return outputs | {"image": normalize(self.visual(inputs["pixels"]).float())}
        patches = self.visual.patches(inputs["pixels"], inputs.get("kept"))
        outputs |= {"image": normalize(self.visual.pooled(patches).float()), PATCH_TOKENS: patches.tokens}
        return outputs if patches.valid is None else outputs | {VALID_PATCHES: patches.valid}
