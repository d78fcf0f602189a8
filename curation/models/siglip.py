"""A SigLIP model together with the preprocessing that it was trained on."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import torch

from pairloom.curation.models.architecture import Architecture
from pairloom.curation.models.inputs import Preprocessor

Weights = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Siglip:
    architecture: Architecture
    preprocessor: Preprocessor
    weights: Weights = field(repr=False)
    """Named as in open_clip."""

    @classmethod
    def untrained(cls, architecture: Architecture, preprocessor: Preprocessor) -> Self:
        return cls(architecture, preprocessor, _new_towers(architecture, "cpu").state_dict())

    @cached_property
    def towers(self) -> Any:
        """open_clip's modules around the same tensors. Embedding does without them, and without importing it."""
        # Skips the random initialisation, and leaves the large token table mapped from its file.
        # A backbone may have buffers that its weights do not hold.
        towers = _new_towers(self.architecture, "cpu" if self.architecture.backbone else "meta")
        towers.load_state_dict(self.weights, assign=True)
        return towers


def _new_towers(architecture: Architecture, device: str) -> torch.nn.Module:
    import open_clip

    with torch.device(device):
        return open_clip.CustomTextCLIP(**architecture.open_clip_config())


def scaled_images(pixels: torch.Tensor) -> torch.Tensor:
    """uint8 (images, size, size, 3) as the towers take them: channels first, from -1 to 1."""
    return pixels.permute(0, 3, 1, 2).float() / 127.5 - 1
