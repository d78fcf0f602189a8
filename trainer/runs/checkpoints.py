"""Checkpoints. One exists once its index does, and is used only if its checksums hold."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from pydantic import BaseModel

from pairloom.curation.core.blobs import Blob
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.progress import say
from pairloom.curation.core.store import Store
from pairloom.curation.core.uploads import Upload
from pairloom.trainer.runs.checksums import checksummed_record, read_checked_record

FORMAT = 2
KEPT = 2
_CHECKED_AT_ONCE = 8
Tell = Callable[[str], None]
"""Takes a message for the user."""


class _Index(BaseModel):
    format: int = FORMAT
    seconds: float
    files: dict[str, Blob]


class Checkpoint(NamedTuple):
    step: int
    seconds: float
    files: Mapping[str, bytes]


def numbered_name(part: str, number: int, count: int) -> str:
    stem, _, suffix = part.partition(".")
    return f"{stem}-{number:05}-of-{count:05}.{suffix}"


def index_name(part: str) -> str:
    return f"{part}.index.json"


def part_of(name: str) -> str:
    """`model.safetensors`, for that file and for all those that stand in its place."""
    return re.sub(r"-\d+-of-\d+|\.index\.json$", "", name)


class _Files(Mapping[str, bytes]):
    """Each is read and checked when it is asked for."""

    def __init__(self, store: Store, blobs: Mapping[str, Blob]) -> None:
        self._store, self._blobs = store, blobs

    def __getitem__(self, name: str) -> bytes:
        content = self._store.read((blob := self._blobs[name]).path)
        if hashlib.sha256(content).hexdigest() != blob.sha256:
            raise self._store.damaged(blob.path, "it does not match its checksum")
        return content

    def __contains__(self, name: object) -> bool:
        return name in self._blobs

    def __iter__(self) -> Iterator[str]:
        return iter(self._blobs)

    def __len__(self) -> int:
        return len(self._blobs)


class Checkpoints:
    def __init__(self, store: Store) -> None:
        self._store = store

    def steps(self) -> list[int]:
        return [step for step in self._begun() if self._store.exists(_index(step))]

    def write(self, step: int, name: str, pieces: Iterable[bytes | memoryview]) -> Blob:
        """A file that `save` is to make a part of the checkpoint."""
        with Upload(self._store) as upload:
            for piece in pieces:
                upload.write(piece)
            return upload.commit(f"{_folder(step)}/{name}")

    def save(
        self,
        step: int,
        seconds: float,
        files: Iterable[tuple[str, bytes | memoryview]],
        written: Mapping[str, Blob] | None = None,
    ) -> None:
        try:
            blobs = {**(written or {})} | {name: self.write(step, name, [content]) for name, content in files}
            self._store.write(_index(step), checksummed_record(_Index(seconds=seconds, files=blobs)))
        except OSError:
            # A full disk gets its room back.
            self.remove(step)
            raise
        for old in [earlier for earlier in self._begun() if earlier <= step][:-KEPT]:
            self.remove(old)

    def at(self, step: int) -> Checkpoint:
        """It reads a file only when that is asked for."""
        index = self._index_of(step)
        return Checkpoint(step, index.seconds, _Files(self._store, index.files))

    def newest(self, wanted: Callable[[str], bool] = lambda _: True, tell: Tell = say) -> Checkpoint | None:
        """With the files of the parts that are `wanted`. It passes over a damaged checkpoint for the one before."""

        def read(step: int) -> Checkpoint:
            _, seconds, files = self.at(step)
            return Checkpoint(step, seconds, {name: files[name] for name in files if wanted(part_of(name))})

        return self._newest_that_gives(read, tell)

    def newest_sound_step(self, tell: Tell = say) -> int:
        """That of `newest`, without holding any of its files; 0 before the first."""

        def check(step: int) -> int:
            with ThreadPoolExecutor(_CHECKED_AT_ONCE) as pool:
                list(pool.map(self._store.check, self._index_of(step).files.values()))
            return step

        if (begun := self._begun()) and begun[-1] not in self.steps():
            tell(
                f"The checkpoint of step {begun[-1]:,} cannot be used: {self._store.url(_index(begun[-1]))} is missing."
            )
        return self._newest_that_gives(check, tell) or 0

    def remove(self, step: int) -> None:
        self._store.remove(_index(step))
        self._store.remove(_folder(step))

    def remove_after(self, step: int) -> None:
        for later in self._begun():
            if later > step:
                self.remove(later)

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


def _folder(step: int) -> str:
    return f"checkpoints/{step:09}"


def _index(step: int) -> str:
    return f"{_folder(step)}/checkpoint.json"
