"""`export`, for Python and the command line alike. torch is loaded only once there is something to write."""

import os
from typing import TYPE_CHECKING

from pairloom.curation.core.errors import UsageError
from pairloom.curation.core.locations import Location
from pairloom.curation.core.progress import say
from pairloom.curation.core.store import Store
from pairloom.curation.core.uploads import INCOMPLETE
from pairloom.curation.models.locating import OPEN_CLIP_CONFIG, OPEN_CLIP_WEIGHTS
from pairloom.trainer.runs.run import is_run, open_run

if TYPE_CHECKING:
    from pairloom.curation.models.siglip import Siglip

_CARD, _OUR_TAGS = "README.md", b"\ntags: [siglip, pairloom]\n"
# Each format's last file is the one that makes a folder a model.
_FILES = {
    "transformers": ("preprocessor_config.json", "model.safetensors", "config.json"),
    "open_clip": (OPEN_CLIP_WEIGHTS, OPEN_CLIP_CONFIG),
}
_IN_BOTH = (_CARD, "tokenizer.json", "tokenizer_config.json")


def export(model: Location, to: Location, *, format: str = "transformers") -> str:
    """Writes a run's newest checkpoint, or a released model, for `transformers` or `open_clip`. Returns the folder.

    `to` must be empty or hold an earlier export in the same format, which is replaced.
    """
    name, store = os.fspath(model), Store(to)
    if format not in _FILES:
        raise UsageError(f"there is no format {format!r}; choose from {', '.join(_FILES)}")
    _check_destination(store, name, format)
    from pairloom.trainer.model.loading import load_with_step

    loaded, step = load_with_step(name)
    if (backbone := loaded.architecture.backbone) and format == "transformers":
        raise UsageError(f"Transformers' SigLIP cannot hold a {backbone} image tower: use --format open_clip")
    _write(loaded, name, step, store, format)
    return store.url()


def as_reference(name: str) -> str:
    """A reference or a teacher must not change, so a run is exported, into its own folder. Other names pass."""
    if not is_run(source := Store(name)):
        return name
    if not source.is_local:
        raise UsageError(f"{name} is a run in remote storage: export it to a folder, and name that")
    store = Store(source.url(f"exports/{open_run(name).step:09}"))
    if not any(store.exists(files[-1]) for files in _FILES.values()):
        from pairloom.trainer.model.loading import load_with_step

        model, step = load_with_step(name)
        store = Store(source.url(f"exports/{step:09}"))
        _write(model, name, step, store, "open_clip" if model.architecture.backbone else "transformers")
        say(f"Using step {step:,} of that run, exported to {store.url()}.")
    return store.url()


def _check_destination(store: Store, source: str, format: str) -> None:
    if store.fs.isfile(store.root):
        raise UsageError(f"--to {store.url()} is a file; a model is a folder")
    if store == Store(source) or (store.is_local and os.path.realpath(source) == os.path.realpath(store.root)):
        raise UsageError(f"--to {store.url()} is the model itself")
    present = set(store.names())
    ours = _CARD in present and present <= {*_IN_BOTH, *_FILES[format]} and _OUR_TAGS in store.read(_CARD)
    if present and not ours:
        raise UsageError(f"--to {store.url()} is neither empty nor an earlier export to {format}")


def _write(model: "Siglip", source: str, step: int | None, store: Store, format: str) -> None:
    from pairloom.trainer.export.card import model_card
    from pairloom.trainer.export.formats import open_clip_files, transformers_files
    from pairloom.trainer.export.writing import write_files

    # An export that is stopped half way must not load as a mixture of two models.
    store.remove(_FILES[format][-1])
    store.write(_CARD, model_card(model, format, source, None if step is None else open_run(source).record, step))
    write_files(store, (transformers_files if format == "transformers" else open_clip_files)(model))
    store.remove(INCOMPLETE)
