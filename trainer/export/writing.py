"""Writes an export's files, without holding a second copy of its weights in memory."""

import os
import tempfile
from pathlib import Path

import safetensors.torch

from pairloom.curation.core.store import Store
from pairloom.curation.core.uploads import INCOMPLETE
from pairloom.curation.models.siglip import Weights
from pairloom.trainer.export.formats import Files


def write_files(store: Store, files: Files) -> None:
    for name, content in files:
        if isinstance(content, bytes):
            store.write(name, content)
        else:
            _write_weights(store, name, content)


def _write_weights(store: Store, name: str, weights: Weights) -> None:
    with tempfile.TemporaryDirectory(dir=store.path(INCOMPLETE) if store.is_local else None) as scratch:
        # safetensors makes its files private, where the rest of the model follows the user's umask.
        (saved := Path(scratch, name)).touch()
        mode = saved.stat().st_mode
        safetensors.torch.save_file(
            {key: tensor.contiguous() for key, tensor in weights.items()}, saved, {"format": "pt"}
        )
        saved.chmod(mode)
        with saved.open("rb") as file:
            os.fsync(file.fileno())
        (os.replace if store.is_local else store.fs.put_file)(str(saved), store.path(name))
