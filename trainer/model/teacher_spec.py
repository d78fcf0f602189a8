"""What is known of a teacher before its weights are loaded."""

import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from pairloom.curation.core.errors import UsageError
from pairloom.curation.core.presence import is_present
from pairloom.curation.models.architecture import check_side
from pairloom.curation.models.configs import described
from pairloom.curation.models.inputs import Preprocessor
from pairloom.curation.models.locating import model_folder
from pairloom.trainer.config.distillation import DistillSettings
from pairloom.trainer.config.settings import TrainSettings


@dataclass(frozen=True, kw_only=True)
class TeacherSpec:
    folder: Path
    side: int
    prompts: tuple[str, ...]
    """One for each class. With none, the teacher is followed over image-text similarities."""
    preprocessor: Preprocessor | None = None
    """A SigLIP's."""
    outputs: tuple[int, ...] = ()
    """A classifier's output for each class."""


@lru_cache(4)
def teacher_spec(settings: DistillSettings) -> TeacherSpec:
    assert settings.teacher
    folder, config = timm_folder(settings.teacher)
    if config:
        classes = _chosen_classes(_class_names(config, settings.teacher), settings.labels)
        own_side = config["pretrained_cfg"]["input_size"][-1]
        side = settings.teacher_size or own_side
        if config["pretrained_cfg"].get("fixed_input_size") and side != own_side:
            raise UsageError(f"distill.teacher_size={side}, but this teacher takes only {own_side}")
        return TeacherSpec(
            folder=folder, side=side, prompts=_prompts(settings, *classes.values()), outputs=tuple(classes)
        )
    folder = model_folder(settings.teacher)
    shape, preprocessor = described(folder)
    check_side("distill.teacher_size", settings.teacher_size, shape.patch_size)
    side, prompts = settings.teacher_size or shape.image_size, _prompts(settings, *settings.labels)
    return TeacherSpec(folder=folder, side=side, prompts=prompts, preprocessor=preprocessor)


def class_prompts(settings: DistillSettings) -> tuple[str, ...]:
    return teacher_spec(settings).prompts if settings.teacher else ()


def fitted_to_teacher(settings: TrainSettings) -> TrainSettings:
    """Checks the teacher, and has images without a text offered if nothing in the run reads texts."""
    reads_texts = settings.contrastive.weight or settings.decoder.weight or settings.selection.policy != "uniform"
    if not class_prompts(settings.distill) or reads_texts:
        return settings
    return settings.changed({"selection.uncaptioned": True})


def timm_folder(name: str) -> tuple[Path, dict[str, Any] | None]:
    """Any model's folder, and its configuration if it is one of timm's."""
    folder = model_folder(name, needed=("config.json",))
    config = json.loads((folder / "config.json").read_bytes()) if is_present(folder / "config.json") else {}
    return folder, config if "pretrained_cfg" in config else None


def _prompts(settings: DistillSettings, *labels: str) -> tuple[str, ...]:
    return tuple(settings.template.replace("{}", label.replace("_", " ")) for label in labels)


def _class_names(config: dict[str, Any], teacher: str) -> list[list[str]]:
    """Each class's synonyms."""
    if names := config.get("label_names"):
        return [[name] for name in names]
    from timm.data import ImageNetInfo, infer_imagenet_subset

    if not (subset := infer_imagenet_subset(config)):
        raise UsageError(f"the student learns classes by name, and the config.json of {teacher} has no label_names")
    return [description.split(", ") for description in ImageNetInfo(subset).label_descriptions()]


def _chosen_classes(names: list[list[str]], labels: tuple[str, ...]) -> dict[int, str]:
    if not labels:
        return {output: synonyms[0] for output, synonyms in enumerate(names)}
    chosen: dict[int, str] = {}
    for label in labels:
        found = [output for output, synonyms in enumerate(names) if label.lower() in map(str.lower, synonyms)]
        if len(found) != 1:
            raise UsageError(f"distill.labels: the teacher has {len(found) or 'no'} classes named {label!r}")
        if found[0] in chosen:
            raise UsageError(f"distill.labels: {chosen[found[0]]!r} and {label!r} are one class of the teacher's")
        chosen[found[0]] = label
    return chosen
