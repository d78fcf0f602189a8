"""The models that a run consults at every start must stay as they were, even if they are runs that train on."""

from pairloom.curation.core.store import Store
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.export.export import as_reference
from pairloom.trainer.runs.run import is_run, open_run


def with_pinned_models(settings: TrainSettings) -> TrainSettings:
    """Names an export of today's checkpoint in place of a teacher's run, or of a reference's that is unfinished."""
    models = {"distill.teacher": settings.distill.teacher}
    if (name := settings.selection.reference) and is_run(Store(name)) and not open_run(name).is_finished():
        models["selection.reference"] = name
    return settings.changed({key: as_reference(name) for key, name in models.items() if name})


def is_pinned_as(given: object, stored: object) -> bool:
    """Whether `stored` is the export that was made of the run `given`."""
    return str(stored).rpartition("/exports/")[0] == given != ""
