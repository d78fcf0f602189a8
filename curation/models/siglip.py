"""A SigLIP model together with the preprocessing that it was trained on."""

from dataclasses import dataclass
from typing import Self

import open_clip
import torch

from pairloom.curation.models.architecture import Architecture
from pairloom.curation.models.inputs import Preprocessor


@dataclass(frozen=True)
class Siglip:
    architecture: Architecture
    preprocessor: Preprocessor
    towers: open_clip.CustomTextCLIP

    @classmethod
    def untrained(cls, architecture: Architecture, preprocessor: Preprocessor) -> Self:
        return cls(architecture, preprocessor, open_clip.CustomTextCLIP(**architecture.open_clip_config()))

    @classmethod
    def from_weights(
        cls, architecture: Architecture, preprocessor: Preprocessor, weights: dict[str, torch.Tensor]
    ) -> Self:
        # Skips the random initialisation, and leaves the large token table mapped from its file.
        # A backbone may have buffers that its weights do not hold.
        with torch.device("cpu" if architecture.backbone else "meta"):
            model = cls.untrained(architecture, preprocessor)
        model.towers.load_state_dict(weights, assign=True)
        return model


def scaled_images(pixels: torch.Tensor) -> torch.Tensor:
    """uint8 (images, size, size, 3) as the towers take them: channels first, from -1 to 1."""
    return pixels.permute(0, 3, 1, 2).float() / 127.5 - 1
