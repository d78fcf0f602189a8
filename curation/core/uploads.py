"""Writes a file so that it is either whole or absent."""

import hashlib
import os
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pairloom.curation.core import tally
from pairloom.curation.core.blobs import NAME_LENGTH, Blob

if TYPE_CHECKING:
    from pairloom.curation.core.store import Store

INCOMPLETE = ".incomplete"


class Upload:
    """A file that is written aside and enters the store on `commit`."""

    def __init__(self, store: "Store", *, read_soon: bool = True) -> None:
        """A file that will not be read soon gives its page cache to the next, which is cheaper than fresh memory."""
        self._store, self._read_soon = store, read_soon
        # Inside a local store, so that committing is a rename on one disk.
        folder = Path(store.path(INCOMPLETE) if store.is_local else tempfile.gettempdir())
        folder.mkdir(parents=True, exist_ok=True)
        self._temporary = folder / uuid.uuid4().hex
        self._file = self._temporary.open("xb", buffering=1 << 16)
        self._hash = hashlib.sha256()
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._temporary.unlink(missing_ok=True)
        # What is still buffered has no use, and on a full disk its error would hide the first.
        with suppress(OSError):
            self._file.close()

    def write(self, content: bytes | memoryview) -> int:
        self._hash.update(content)
        self.size += len(content)
        try:
            return self._file.write(content)
        except OSError as error:
            raise self._located(error) from None

    def commit_by_content(self, folder: str, suffix: str) -> Blob:
        return self.commit(f"{folder}/{self._hash.hexdigest()[:NAME_LENGTH]}{suffix}")

    def commit(self, name: str, *, exclusive: bool = False, durable: bool = True) -> Blob:
        try:
            self._file.flush()
        except OSError as error:
            raise self._located(error) from None
        target = self._store.path(name)
        if self._store.is_local:
            if durable:
                os.fsync(self._file.fileno())
            if not self._read_soon and hasattr(os, "posix_fadvise"):
                os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            os.makedirs(os.path.dirname(target), exist_ok=True)
            (os.link if exclusive else os.replace)(self._temporary, target)
        else:
            try:
                self._store.fs.put_file(str(self._temporary), target, mode="create" if exclusive else "overwrite")
            except OSError as error:
                # Each S3 server words its refusal differently.
                if exclusive and self._store.exists(name):
                    raise FileExistsError(self._store.url(name)) from error
                raise
        tally.add(files_written=1, bytes_written=self.size)
        return Blob(path=name, size=self.size, sha256=self._hash.hexdigest())

    def _located(self, error: OSError) -> OSError:
        """Says which disk is full: for a remote store it is that of the temporary folder."""
        return OSError(error.errno, error.strerror, str(self._temporary.parent).removesuffix(INCOMPLETE))
