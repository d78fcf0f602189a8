"""What a trial's training depends on besides its settings, by content: a name may come to mean something else."""

import hashlib

from pairloom.curation.core.store import Store
from pairloom.curation.models.locating import model_folder, revision_of
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.model.loading import newest_files
from pairloom.trainer.model.state import WEIGHTS
from pairloom.trainer.runs.run import is_run, open_run


def model_names(settings: TrainSettings) -> list[str]:
    reference = settings.selection.reference if settings.selection.uses_reference else None
    # A backbone without a slash is an architecture, which has no weights to change.
    backbone = settings.model.backbone if "/" in (settings.model.backbone or "") else None
    return [name for name in (reference, settings.model.start_from, backbone, settings.distill.teacher) if name]


def model_revision(name: str) -> str:
    if is_run(Store(name)):
        return hashlib.sha256(b"".join(newest_files(open_run(name), WEIGHTS).files.values())).hexdigest()
    return revision_of(model_folder(name, needed=("config.json",)))
