"""The losses. To add one, write an `Objective` and name it here."""

from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.objectives.base import Objective
from pairloom.trainer.objectives.contrastive import Contrastive
from pairloom.trainer.objectives.distillation import OverClasses, OverSimilarities
from pairloom.trainer.objectives.locca import Locca
from pairloom.trainer.objectives.self_distillation import SelfDistillation

# A checkpoint keeps an objective's state under its name here.
_OBJECTIVES: dict[str, type[Objective]] = {
    # These choose the crop, which those after them follow.
    "class_distillation": OverClasses,
    "similarity_distillation": OverSimilarities,
    "contrastive": Contrastive,
    "locca": Locca,
    "self_distillation": SelfDistillation,
}


def objectives_of(settings: TrainSettings) -> dict[str, type[Objective]]:
    return {name: objective for name, objective in _OBJECTIVES.items() if objective.is_on(settings)}
