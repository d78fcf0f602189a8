"""The settings of each loss. A weight of 0 turns it off."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from pairloom.curation.core.config import Section


class ContrastiveSettings(Section):
    weight: NonNegativeFloat = 1.0
    """The factor of the image-text loss; 0 turns it off."""
    loss: Literal["sigmoid", "softmax", "triplet"] = "sigmoid"
    """SigLIP's loss, CLIP's InfoNCE, or a hinge against each negative."""
    margin: PositiveFloat = 0.2
    """Of the triplet loss, in cosine."""
    negatives: Literal["batch", "memory_bank", "momentum"] = "batch"
    """Adds a queue of earlier batches' embeddings: the student's own, or a moving average's, as in MoCo."""
    queue: PositiveInt = 4096
    """Pairs in that queue."""
    momentum: float = Field(0.99, ge=0, lt=1)
    """Of that moving average."""


class DecoderSettings(Section):
    weight: NonNegativeFloat = 0.0
    """The factor of LocCa's captioning, referring-expression and grounded-caption losses; 0 turns them off."""
    depth: PositiveInt | None = None
    """Layers in the decoder. Unset, half as many as in the text tower."""
    parallel_share: float = Field(0.5, ge=0, le=1)
    """The share of captions that are predicted all at once, from the image alone."""
    box_bins: int = Field(500, ge=2)
    """Each side of a box is one of this many tokens."""
    phrase_length: int = Field(16, ge=2)
    """Tokens that a region's phrase is cut or padded to."""


class SelfDistillationSettings(Section):
    weight: NonNegativeFloat = 0.0
    """The factor of the dense losses, local-to-global and masked prediction; 0 turns them off."""
    start: float = Field(0.8, ge=0, lt=1)
    """The share of the learning-rate schedule after which they start."""
    loss: Literal["dino", "byol"] = "dino"
    """Cross-entropy between prototype distributions, or the distance to the teacher's projection."""
    local_views: NonNegativeInt = 8
    """Small crops whose student outputs must match the teacher's of a large one; 0 leaves masked prediction alone."""
    local_side: float = Field(0.375, gt=0, le=1)
    """Their side as a share of the model's, rounded to whole patches."""
    masked_weight: NonNegativeFloat = 0.25
    """Masked prediction's factor within `weight`."""
    masked_share: float = Field(0.5, gt=0, lt=1)
    """The share of patches that the student gets a mask token for."""
    prototypes: PositiveInt = 65_536
    """Outputs of each head."""
    head_width: int = Field(2048, ge=8)
    """Of each head's hidden layers. Its bottleneck is an eighth of this."""
    momentum: float = Field(0.966, ge=0, lt=1)
    """Of the teacher, a moving average of the student."""
