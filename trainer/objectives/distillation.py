"""The student follows a frozen teacher's distributions: over classes, or over a batch's texts and images."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import normalize

from pairloom.curation.core.errors import UsageError
from pairloom.curation.models.devices import Device
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.data.distillation_views import TEACHER_PIXELS, views
from pairloom.trainer.data.raw_batch import Inputs, RawBatch
from pairloom.trainer.distributed.ranks import all_rows
from pairloom.trainer.model.student import ModelSpec, Student, Tensors
from pairloom.trainer.model.teacher_spec import class_prompts, teacher_spec
from pairloom.trainer.model.teachers import SiglipTeacher, class_teacher, cosines
from pairloom.trainer.objectives.base import Objective

_LOSS = "distillation"


def distillation_loss(student_logits: torch.Tensor, teacher_logits: torch.Tensor, temperature: float) -> torch.Tensor:
    """The mean over rows of KL(teacher || student). The square keeps the gradient's size at any temperature."""
    student, teacher = ((logits / temperature).log_softmax(1) for logits in (student_logits, teacher_logits.detach()))
    # Written out, because torch_xla has no gradient for `kl_div`.
    return temperature**2 * (teacher.exp() * (teacher - student)).sum(1).mean()


class _Distillation(Objective):
    def __init__(self, student: Student, settings: TrainSettings, device: Device) -> None:
        super().__init__(student, settings, device)
        self.weights = {_LOSS: settings.distill.weight}

    @classmethod
    def inputs(cls, raw: RawBatch, spec: ModelSpec, made: Inputs) -> Inputs:
        return views(raw, spec.preprocessor, made["pixels"], teacher_spec(raw.settings.distill).side)

    def measures(self) -> Tensors:
        return {"temperature": self.student.model.logit_scale.exp()}

    def _loss(self, student_cosines: torch.Tensor, teacher_logits: torch.Tensor) -> torch.Tensor:
        student_logits = self.student.model.logit_scale.exp() * student_cosines
        return distillation_loss(student_logits, teacher_logits, self.settings.distill.temperature)


class OverClasses(_Distillation):
    """The student's text tower, reading the classes' names, is its classifier: it is used and exported as any other."""

    _class_tokens: torch.Tensor

    def __init__(self, student: Student, settings: TrainSettings, device: Device) -> None:
        super().__init__(student, settings, device)
        about = teacher_spec(settings.distill)
        self._teacher = class_teacher(about, device)
        tokens = student.spec.preprocessor.tokens(about.prompts)
        _check_told_apart(about.prompts, tokens)
        self.register_buffer("_class_tokens", torch.from_numpy(tokens), persistent=False)

    @classmethod
    def is_on(cls, settings: TrainSettings) -> bool:
        return bool(class_prompts(settings.distill))

    def pair_losses(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        classes = normalize(self.student.model.text(self._class_tokens).float())
        return {_LOSS: self._loss(cosines(outputs["image"], classes), self._teacher(inputs[TEACHER_PIXELS]))}


class OverSimilarities(_Distillation):
    def __init__(self, student: Student, settings: TrainSettings, device: Device) -> None:
        super().__init__(student, settings, device)
        self._teacher = SiglipTeacher(teacher_spec(settings.distill), device)

    @classmethod
    def is_on(cls, settings: TrainSettings) -> bool:
        return bool(settings.distill.teacher) and not class_prompts(settings.distill)

    @classmethod
    def inputs(cls, raw: RawBatch, spec: ModelSpec, made: Inputs) -> Inputs:
        preprocessor = teacher_spec(raw.settings.distill).preprocessor
        assert preprocessor
        tokens = preprocessor.tokens(raw.pairs["text"].to_pylist())
        return super().inputs(raw, spec, made) | {"teacher_tokens": tokens}

    def targets(self, inputs: Tensors) -> Tensors:
        images, texts = self._teacher.images(inputs[TEACHER_PIXELS]), self._teacher.texts(inputs["teacher_tokens"])
        return {"taught_image": images, "taught_text": texts}

    def batch_losses(self, outputs: Tensors) -> Tensors:
        def one_way(query: str, key: str) -> torch.Tensor:
            taught = outputs[f"taught_{query}"] @ all_rows(outputs[f"taught_{key}"].detach()).T
            return self._loss(outputs[query] @ all_rows(outputs[key]).T, self._teacher.scale * taught)

        return {_LOSS: (one_way("image", "text") + one_way("text", "image")) / 2}


def _check_told_apart(prompts: Sequence[str], tokens: np.ndarray) -> None:
    first_with: dict[bytes, str] = {}
    for prompt, row in zip(prompts, tokens, strict=True):
        if (other := first_with.setdefault(row.tobytes(), prompt)).lower() != prompt.lower():
            raise UsageError(
                f"in its {len(row)} tokens, the student reads {other!r} and {prompt!r} alike; "
                "shorten distill.template or raise model.context_length"
            )
