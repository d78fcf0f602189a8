from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from pairloom.curation.core.config import Section


class DistillSettings(Section):
    teacher: str | None = None
    """A frozen SigLIP or timm classifier to distil, as a Hugging Face name, folder or run."""
    weight: PositiveFloat = 1.0
    """The factor of the distillation loss."""
    regime: Literal["function_matching", "consistent", "independent", "fixed"] = "function_matching"
    """The teacher sees the student's crop and mixup, the student's crop, a crop of its own, or the whole image."""
    temperature: PositiveFloat = 2.0
    """Divides both models' logits."""
    labels: tuple[str, ...] = ()
    """Distil over these classes: zero-shot labels for a SigLIP, or some of a classifier's own."""
    template: str = "this is a photo of {}."
    """The text that stands for a class, with {} for its name."""
    teacher_size: PositiveInt | None = None
    """The side at which the teacher sees images. Unset, its own."""
    least_area: float = Field(0.05, gt=0, le=1)
    """A crop has at least this share of its image's area. It takes the place of `augment.crop`."""

    @field_validator("labels")
    @classmethod
    def _are_classes(cls, labels: tuple[str, ...]) -> tuple[str, ...]:
        if len(labels) == 1 or len({label.lower() for label in labels}) < len(labels):
            raise ValueError("name at least two classes, each once")
        return labels

    @field_validator("template")
    @classmethod
    def _has_place(cls, template: str) -> str:
        if "{}" not in template:
            raise ValueError("it has no {} for the class's name")
        return template
