"""What a phase asks of the scorers. They import this to make their models, so it loads nothing of the learner's."""

from collections.abc import Buffer, Sequence
from functools import partial

from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.selection.plan import ScoringJob
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.data.feed import fitted_selection
from pairloom.trainer.model.loading import load_model
from pairloom.trainer.model.student import ModelSpec


def scoring_job(datasets: Sequence[Dataset], settings: TrainSettings, spec: ModelSpec, device: str) -> ScoringJob:
    selection = fitted_selection(datasets, settings)
    is_live = selection.uses_reference and not selection.uses_cache
    return ScoringJob(
        datasets=datasets,
        settings=selection,
        batch_size=settings.batch_size,
        steps=settings.steps,
        ranks=settings.workers,
        seed=settings.seed,
        student=partial(_student, spec, settings),
        reference=partial(_reference, settings) if is_live else None,
        device=device,
    )


def _student(spec: ModelSpec, settings: TrainSettings, weights: Buffer, device: Device) -> Encoder:
    return Encoder(spec.with_weights(bytes(weights)), device, settings.precision, settings.selection.image_size)


def _reference(settings: TrainSettings, device: Device) -> Encoder:
    assert settings.selection.reference
    return Encoder(load_model(settings.selection.reference), device, settings.precision)
