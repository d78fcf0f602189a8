"""Checkpoints. One exists once its index does, and is used only if its checksums hold."""

import hashlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

from pydantic import BaseModel

from pairloom.curation.core.blobs import Blob
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.progress import say
from pairloom.curation.core.store import Store
from pairloom.trainer.runs.checksums import checksummed_record, read_checked_record

FORMAT = 1
KEPT = 2
Tell = Callable[[str], None]
"""Takes a message for the user."""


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
        return [step for step in self._begun() if self._store.exists(_index(step))]

    def save(self, step: int, seconds: float, files: Iterable[tuple[str, bytes]]) -> None:
        try:
            blobs = {name: self._store.write(f"{_folder(step)}/{name}", content) for name, content in files}
            self._store.write(_index(step), checksummed_record(_Index(seconds=seconds, files=blobs)))
        except OSError:
            # A full disk gets its room back.
            self._remove(step)
            raise
        for old in [earlier for earlier in self._begun() if earlier <= step][:-KEPT]:
            self._remove(old)

    def newest(self, wanted: Callable[[str], bool] = lambda _: True, tell: Tell = say) -> Checkpoint | None:
        """Passes over a damaged checkpoint for the one before it."""

        def read(step: int) -> Checkpoint:
            index = self._index_of(step)
            files = {name: self._checked(blob) for name, blob in index.files.items() if wanted(name)}
            return Checkpoint(step, index.seconds, files)

        return self._newest_that_gives(read, tell)

    def newest_sound_step(self, tell: Tell = say) -> int:
        """That of `newest`, without holding any of its files; 0 before the first."""

        def check(step: int) -> int:
            for blob in self._index_of(step).files.values():
                self._store.check(blob)
            return step

        if (begun := self._begun()) and begun[-1] not in self.steps():
            tell(
                f"The checkpoint of step {begun[-1]:,} cannot be used: {self._store.url(_index(begun[-1]))} is missing."
            )
        return self._newest_that_gives(check, tell) or 0

    def remove_after(self, step: int) -> None:
        for later in self._begun():
            if later > step:
                self._remove(later)

    def _begun(self) -> list[int]:
        folders = (name.partition("/")[2] for name in self._store.names("checkpoints"))
        return [int(name) for name in folders if name.isdecimal()]

    def _newest_that_gives[T](self, read: Callable[[int], T], tell: Tell) -> T | None:
        for step in reversed(steps := self.steps()):
            try:
                return read(step)
            except (PairloomError, FileNotFoundError) as error:
                if step == steps[0]:
                    raise PairloomError(f"no checkpoint of this run can be used: {error}") from None
                tell(f"The checkpoint of step {step:,} cannot be used: {error}. Taking the one before it.")
        return None

    def _index_of(self, step: int) -> _Index:
        return read_checked_record(self._store, _index(step), _Index, FORMAT)

    def _checked(self, blob: Blob) -> bytes:
        content = self._store.read(blob.path)
        if hashlib.sha256(content).hexdigest() != blob.sha256:
            raise self._store.damaged(blob.path, "it does not match its checksum")
        return content

    def _remove(self, step: int) -> None:
        self._store.remove(_index(step))
        self._store.remove(_folder(step))


def _folder(step: int) -> str:
    return f"checkpoints/{step:09}"


def _index(step: int) -> str:
    return f"{_folder(step)}/checkpoint.json"
