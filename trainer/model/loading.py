"""Loads a model by its name: a run's, an export or a released one."""

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.store import Store
from pairloom.curation.models.locating import model_folder
from pairloom.curation.models.released import load_released
from pairloom.curation.models.siglip import Siglip
from pairloom.trainer.model.state import SPEC, WEIGHTS, State
from pairloom.trainer.runs.checkpoints import Checkpoint
from pairloom.trainer.runs.run import Run, is_run, open_run


def load_model(name: str) -> Siglip:
    """A run's newest checkpoint, a folder in Transformers' format, or a Hugging Face model."""
    return load_with_step(name)[0]


def load_with_step(name: str) -> tuple[Siglip, int | None]:
    """The step is that of the newest checkpoint that can be used, if `name` is a run."""
    if not is_run(Store(name)):
        return load_released(model_folder(name)), None
    step, _, files = newest_files(open_run(name), WEIGHTS, SPEC)
    state = State.parse(files)
    return Siglip(state.spec.architecture, state.spec.preprocessor, state.weights), step


def newest_files(run: Run, *names: str) -> Checkpoint:
    if not (checkpoint := run.checkpoints.newest(names.__contains__)):
        raise PairloomError(f"the run {run.url} has no checkpoint yet")
    return checkpoint
