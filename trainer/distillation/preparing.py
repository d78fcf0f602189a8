"""What the front door settles about a teacher before a run starts."""

from collections.abc import Mapping
from typing import Any

from pairloom.curation.config import with_absolute_paths
from pairloom.trainer.distillation.outline import class_prompts
from pairloom.trainer.export.exporting import as_reference
from pairloom.trainer.settings import TrainSettings


def with_pinned_teacher(given: Mapping[str, Any]) -> dict[str, Any]:
    """A teacher that is a run stays at today's checkpoint, even if it trains on."""
    given = with_absolute_paths(given, ["distill.teacher", "model.backbone"])
    if (teacher := given.get("distill.teacher")) and isinstance(teacher, str):
        given["distill.teacher"] = as_reference(teacher)
    return given


def fitted_to_teacher(settings: TrainSettings) -> TrainSettings:
    """Checks the teacher, and has images without a text offered if nothing in the run reads texts."""
    reads_texts = settings.contrastive.weight or settings.decoder.weight or settings.selection.policy != "uniform"
    if not class_prompts(settings.distill) or reads_texts:
        return settings
    return settings.model_copy(update={"selection": settings.selection.model_copy(update={"uncaptioned": True})})
