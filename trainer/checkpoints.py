"""Checkpoints. One exists once its index does, and is used only if its checksums hold."""

import hashlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

from pydantic import BaseModel

from pairloom.curation.errors import PairloomError
from pairloom.curation.progress import say
from pairloom.curation.storage import Blob, Store

FORMAT = 1
KEPT = 2


class _Index(BaseModel):
    format: int = FORMAT
    seconds: float
    files: dict[str, Blob]


class Checkpoint(NamedTuple):
    step: int
    seconds: float
    files: dict[str, bytes]


class Checkpoints:
    def __init__(self, store: Store) -> None:
        self._store = store

    def steps(self) -> list[int]:
        folders = [name.partition("/")[2] for name in self._store.names("checkpoints")]
        return [int(name) for name in folders if name.isdigit() and self._store.exists(_index(int(name)))]

    def save(self, step: int, seconds: float, files: Iterable[tuple[str, bytes]]) -> None:
        blobs = {name: self._store.write(f"{_folder(step)}/{name}", content) for name, content in files}
        self._store.write(_index(step), _Index(seconds=seconds, files=blobs).model_dump_json(indent=1).encode())
        for old in [earlier for earlier in self.steps() if earlier <= step][:-KEPT]:
            self._store.remove(_index(old))
            self._store.remove(_folder(old))

    def newest(self, wanted: Callable[[str], bool] = lambda _: True) -> Checkpoint | None:
        """Passes over a damaged checkpoint for the one before it."""
        for step in reversed(steps := self.steps()):
            try:
                index = self._store.read_record(_index(step), _Index, FORMAT)
                files = {name: self._checked(blob) for name, blob in index.files.items() if wanted(name)}
                return Checkpoint(step, index.seconds, files)
            except (PairloomError, FileNotFoundError) as error:
                if step == steps[0]:
                    raise PairloomError(f"no checkpoint of this run can be used: {error}") from None
                say(f"The checkpoint of step {step:,} cannot be used ({error}); taking the one before it.")
        return None

    def _checked(self, blob: Blob) -> bytes:
        content = self._store.read(blob.path)
        if hashlib.sha256(content).hexdigest() != blob.sha256:
            raise PairloomError(f"{self._store.url(blob.path)} does not match its checksum")
        return content


def _folder(step: int) -> str:
    return f"checkpoints/{step:09}"


def _index(step: int) -> str:
    return f"{_folder(step)}/checkpoint.json"
