"""A SigLIP as a student."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import safetensors.torch
from torch import nn
from torch.nn.functional import normalize

from pairloom.curation.errors import UsageError
from pairloom.curation.models.architecture import Architecture
from pairloom.curation.models.devices import Device
from pairloom.curation.models.inputs import Preprocessor
from pairloom.curation.models.naflex import NaFlex
from pairloom.curation.models.resolution import resized_weights
from pairloom.curation.models.siglip import Siglip
from pairloom.curation.models.vision import image_features, patch_count, patch_tokens, pooled
from pairloom.trainer.augmentation import augmented_pixels
from pairloom.trainer.blueprint import PATCH_TOKENS, Blueprint, Student, Tensors
from pairloom.trainer.draft import Draft, Inputs
from pairloom.trainer.settings import TrainSettings

VALID_PATCHES = "valid_patches"
"""The output that is false for a NaFlex image's padding."""


@dataclass(frozen=True)
class Description(Blueprint):
    architecture: Architecture
    preprocessor: Preprocessor

    def with_weights(self, weights: bytes) -> Siglip:
        return Siglip(self.architecture, self.preprocessor, safetensors.torch.load(weights))

    def adapted(self, settings: TrainSettings) -> Self:
        wanted, shape = settings.resolution, self.architecture
        if not wanted.changes:
            return self
        side, patch = wanted.image_size or shape.image_size, wanted.patch_size or shape.patch_size
        shape = replace(shape, image_size=side, patch_size=patch)
        naflex = NaFlex(patch_size=patch, length=shape.patches) if wanted.naflex_lengths else None
        return type(self)(shape, replace(self.preprocessor, image_size=side, naflex=naflex))

    def carried_over(self, tensors: Tensors, adapted: Self) -> Tensors:
        return resized_weights(tensors, self.architecture, adapted.architecture)

    def inputs(self, draft: Draft) -> Inputs:
        preprocessor, augment = self.preprocessor, draft.settings.augment
        if lengths := draft.settings.resolution.naflex_lengths:
            preprocessor = preprocessor.with_length(draft.draws.shared_choice(lengths))
        pixels, tokens = augmented_pixels(draft, preprocessor), preprocessor.tokens(draft.pairs["text"].to_pylist())
        inputs = {"pixels": pixels, "tokens": tokens}
        if augment.drop_tokens:
            inputs["tokens"] = np.where(draft.draws(tokens.shape[1]) < augment.drop_tokens, preprocessor.pad_id, tokens)
        if augment.drop_patches and not self.architecture.backbone:
            count = patch_count(self.architecture, pixels.shape)
            inputs["kept"] = draft.draws.subsets(count, max(1, round((1 - augment.drop_patches) * count)))
        return inputs

    def student(self, weights: Tensors, settings: TrainSettings, device: Device) -> Student:
        # It imports open_clip, which loading a model for its embeddings does without.
        from pairloom.trainer.layers import streamline

        towers = Siglip(self.architecture, self.preprocessor, weights).towers.train().requires_grad_()
        streamline(towers)
        if settings.model.freeze:
            (towers.visual if settings.model.freeze == "image" else towers.text).eval().requires_grad_(False)
        return Student(self, towers, _Towers(towers, has_patches=not self.architecture.backbone))


def siglip_of(blueprint: Blueprint, setting: str, needs_patches: bool = False) -> Description:
    """For a loss that `setting` turns on, and that other students cannot take."""
    if not isinstance(blueprint, Description) or (needs_patches and blueprint.architecture.backbone):
        raise UsageError(f"this student lacks the layers that {setting} trains; set it to 0")
    return blueprint


class _Towers(nn.Module):
    """Without the temperature and bias, which the losses use outside the network."""

    def __init__(self, towers: nn.Module, has_patches: bool) -> None:
        super().__init__()
        self.visual, self.text = map(towers.get_submodule, ("visual", "text"))
        self._has_patches = has_patches

    def forward(self, inputs: Tensors) -> Tensors:
        outputs = {"text": normalize(self.text(inputs["tokens"]).float())}
        if not self._has_patches:
            return outputs | {"image": normalize(image_features(self.visual, inputs["pixels"]).float())}
        patches = patch_tokens(self.visual, inputs["pixels"], kept=inputs.get("kept"))
        outputs |= {"image": normalize(pooled(self.visual, patches).float()), PATCH_TOKENS: patches.tokens}
        return outputs if patches.valid is None else outputs | {VALID_PATCHES: patches.valid}
