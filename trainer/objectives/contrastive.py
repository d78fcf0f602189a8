"""Matching images and texts are drawn together, and all others pushed apart."""

from pairloom.curation.models.devices import Device
from pairloom.trainer.blueprint import Student, Tensors
from pairloom.trainer.losses import sigmoid_loss
from pairloom.trainer.objectives.base import Objective
from pairloom.trainer.settings import TrainSettings


class Contrastive(Objective):
    def __init__(self, student: Student, settings: TrainSettings, device: Device) -> None:
        super().__init__(student, settings, device)
        self.weights = {"contrastive": settings.contrastive.weight}

    @classmethod
    def is_on(cls, settings: TrainSettings) -> bool:
        return settings.contrastive.weight > 0

    def batch_losses(self, outputs: Tensors) -> Tensors:
        log_scale, bias = map(self.student.model.get_parameter, ("logit_scale", "logit_bias"))
        return {"contrastive": sigmoid_loss(outputs["image"], outputs["text"], log_scale, bias)}

    def measures(self) -> Tensors:
        log_scale, bias = map(self.student.model.get_parameter, ("logit_scale", "logit_bias"))
        return {"temperature": log_scale.exp(), "bias": bias}
