"""Frozen teachers. They are no modules, so that they are neither trained, sharded nor checkpointed."""

from collections.abc import Callable

import torch
from torch.nn.functional import normalize

from pairloom.curation.models.devices import Device
from pairloom.curation.models.released import load_released
from pairloom.trainer.model.teacher_spec import TeacherSpec

ClassTeacher = Callable[[torch.Tensor], torch.Tensor]
"""From pixels to float32 logits."""


class SiglipTeacher:
    def __init__(self, about: TeacherSpec, device: Device) -> None:
        towers = load_released(about.folder).towers()
        self.scale = towers.logit_scale.exp().item()
        self._towers = towers.eval().requires_grad_(False).to(device.torch)

    def images(self, pixels: torch.Tensor) -> torch.Tensor:
        return normalize(self._towers.visual(pixels).float())

    def texts(self, tokens: torch.Tensor) -> torch.Tensor:
        return normalize(self._towers.text(tokens).float())


def class_teacher(about: TeacherSpec, device: Device) -> ClassTeacher:
    if not about.preprocessor:
        return _classifier(about, device)
    teacher = SiglipTeacher(about, device)
    classes = teacher.texts(torch.from_numpy(about.preprocessor.tokens(about.prompts)).to(device.torch))
    return lambda pixels: teacher.scale * cosines(teacher.images(pixels), classes)


def cosines(rows: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    """In float32: a scale near 100 would make bfloat16's rounding a tenth of a logit."""
    with torch.autocast(rows.device.type, enabled=False):
        return rows @ columns.T


def _classifier(about: TeacherSpec, device: Device) -> ClassTeacher:
    import timm

    model = timm.create_model(f"local-dir:{about.folder}", pretrained=True)
    model.eval().requires_grad_(False).to(device.torch)
    # As long as a row of pixels: broadcasting over three channels would take a fifth of a small network's time.
    mean, deviation = (
        (255 * torch.tensor(model.pretrained_cfg[key])).repeat(about.side).to(device.torch) for key in ("mean", "std")
    )
    outputs = torch.tensor(about.outputs).to(device.torch)

    def logits(pixels: torch.Tensor) -> torch.Tensor:
        images = pixels.flatten(2).float().sub(mean).div_(deviation).view(pixels.shape).permute(0, 3, 1, 2)
        return model(images).float().index_select(1, outputs)

    return logits
