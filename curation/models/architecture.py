"""The shape of a SigLIP model."""

import math
from dataclasses import dataclass

from pairloom.curation.core.errors import UsageError

NORM_EPSILON = 1e-6
START_LOG_SCALE, START_BIAS = math.log(10), -10.0


@dataclass(frozen=True, kw_only=True)
class Tower:
    width: int
    depth: int
    heads: int
    mlp_width: int


@dataclass(frozen=True, kw_only=True)
class Architecture:
    vision: Tower
    text: Tower
    image_size: int
    patch_size: int
    vocabulary: int
    context_length: int
    backbone: str | None = None
    """A timm model in place of the image transformer. Of `vision`, only the width then counts: the embeddings'."""

    @property
    def grid(self) -> int:
        """Learned positions along each side."""
        return self.image_size // self.patch_size

    @property
    def patches(self) -> int:
        return self.grid**2


def check_side(setting: str, side: int | None, patch_size: int) -> None:
    if side and side % patch_size:
        raise UsageError(f"{setting}={side} is not a multiple of the patch size, {patch_size}")
