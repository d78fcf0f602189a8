"""Finds the mistakes in a run's settings that its workers would meet only once Ray is up, or when a phase begins.

A model library takes seconds to import, so each is loaded only by the check that needs it.
"""

import json
from dataclasses import replace

from pydantic import TypeAdapter

from pairloom.curation.core.errors import UsageError
from pairloom.curation.core.store import Store
from pairloom.curation.models.architecture import Architecture, check_side
from pairloom.curation.models.configs import described
from pairloom.curation.models.locating import model_folder
from pairloom.curation.models.sizes import SIZES
from pairloom.trainer.config.settings import ModelSettings, TrainSettings
from pairloom.trainer.loop.phases import Phase, phases_of
from pairloom.trainer.runs.run import is_run, open_run


def check_means(settings: TrainSettings, own_cluster: bool) -> None:
    """What a resumed run may change: the data that it is scored on, and what it asks of this machine."""
    if own_cluster:
        _check_machine(settings)
    if settings.eval.kinds:
        from pairloom.trainer.evaluation.suite import Suite

        Suite(settings.eval)


def _check_machine(settings: TrainSettings) -> None:
    for key, name in {
        "trainer_resource": settings.trainer_resource,
        "selection.resource": settings.selection.resource,
    }.items():
        if name:
            raise UsageError(f"{key}={name} marks the nodes of a cluster, so it needs --address")
    if settings.device in ("cuda", "xla") or settings.selection.gpus:
        from pairloom.curation.models.devices import available_kind

        available_kind(settings.device)
        if settings.selection.gpus and available_kind("auto") != "cuda":
            raise UsageError(f"selection.gpus={settings.selection.gpus:g}, but torch finds no GPU here")


def check_phases(settings: TrainSettings) -> None:
    """That the models are at hand, and that the student can go through every phase."""
    if settings.selection.reference:
        _shape_of(settings.selection.reference)
    shape = _starting_shape(settings.model)
    for phase in phases_of(settings):
        _check_fits(phase.settings, shape)
        _check_has_loss(phase)


def _starting_shape(model: ModelSettings) -> Architecture | ModelSettings:
    if model.start_from:
        return _shape_of(model.start_from)
    if model.backbone:
        from pairloom.trainer.model.backbones import architecture_of

        architecture_of(model.backbone)
    return replace(SIZES[model.size], backbone=model.backbone) if model.size else model


def _shape_of(name: str) -> Architecture:
    if not is_run(Store(name)):
        return described(model_folder(name))[0]
    if checkpoint := open_run(name).checkpoints.newest("model.json".__eq__):
        return TypeAdapter(Architecture).validate_python(json.loads(checkpoint.files["model.json"])["architecture"])
    raise UsageError(f"the run {name} has no checkpoint yet")


def _check_fits(settings: TrainSettings, shape: Architecture | ModelSettings) -> None:
    resolution, selection = settings.resolution, settings.selection
    patch = resolution.patch_size or shape.patch_size
    if resolution.changes:
        check_side("resolution.image_size", resolution.image_size or shape.image_size, patch)
    check_side("selection.image_size", selection.image_size if selection.uses_student else None, patch)
    need_patches = {
        "resolution.naflex_lengths": resolution.naflex_lengths,
        "decoder.weight": settings.decoder.weight,
        "self_distillation.weight": settings.self_distillation.weight,
    }
    for key, is_on in need_patches.items():
        if is_on and shape.backbone:
            raise UsageError(f"{key} needs an image transformer, and this model has a {shape.backbone}")


def _check_has_loss(phase: Phase) -> None:
    if not (phase.settings.contrastive.weight or phase.settings.distill.teacher):
        from pairloom.trainer.objectives import objectives_of

        if not objectives_of(phase.settings):
            raise UsageError(f"every loss has a weight of 0 in the {phase.name} phase; raise contrastive.weight")
