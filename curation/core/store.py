"""A folder at any fsspec URL, in which a file is either whole or absent."""

import hashlib
import json
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem
from pydantic import BaseModel

from pairloom.curation.core import roots, tally
from pairloom.curation.core.blobs import Blob, parquet_bytes
from pairloom.curation.core.errors import PairloomError, StoreUnavailable, UsageError
from pairloom.curation.core.locations import Location, file_system_of
from pairloom.curation.core.presence import is_present
from pairloom.curation.core.ranges import gather_ranges
from pairloom.curation.core.retries import patient
from pairloom.curation.core.uploads import Upload

SCRATCH = "staging/jobs"
_THREADS = 16
# Reading this many bytes between two ranges costs less than another call, or another request.
LOCAL_GAP, _REMOTE_GAP = 16 << 10, 256 << 10
_HIDDEN = re.compile(r"/(\.[^/]*)?$")


class _WatchedFile:
    """Remembers a failed read, which cannot be told from damage once a parser has passed it on."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.failure: Exception | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    @patient
    def read(self, size: int = -1) -> bytes:
        try:
            content = self._file.read(size)
        except Exception as error:
            self.failure = error
            raise
        tally.add(bytes_read=len(content))
        return content


class Store:
    def __init__(self, url: Location) -> None:
        try:
            self.fs, self.root = file_system_of(os.fspath(url))
        except (ImportError, ValueError) as error:
            raise UsageError(f"cannot use {url}: {error}") from None
        self.is_local = isinstance(self.fs, LocalFileSystem)

    def check_shared(self) -> None:
        if isinstance(self.fs, MemoryFileSystem):
            raise UsageError(f"{self.url()} exists in this process only, so workers cannot reach it")

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.url(),)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Store) and self.url() == other.url()

    def __hash__(self) -> int:
        return hash(self.url())

    def size(self) -> int:
        return self.fs.du(self.root)

    def path(self, name: str = "") -> str:
        path = posixpath.join(self.root, name) if name else self.root
        # A manifest may name a path that leads out of the store.
        roots.require(path if self.is_local else self.fs.unstrip_protocol(path))
        return path

    def url(self, name: str = "") -> str:
        return self.path(name) if self.is_local else self.fs.unstrip_protocol(self.path(name))

    @patient
    def exists(self, name: str = "") -> bool:
        if not self.is_local:
            with self._asking_for(name):
                return self.fs.exists(self.path(name))
        return is_present(self.path(name))

    def holds(self, blob: Blob) -> bool:
        return self.exists(blob.path) and self.fs.size(self.path(blob.path)) == blob.size

    @patient
    def names(self, folder: str = "") -> list[str]:
        """The entries of a folder, in order, as paths inside the store. Hidden ones are left out."""
        try:
            entries = {entry.rstrip("/") for entry in self.fs.ls(self.path(folder), detail=False)}
        except (FileNotFoundError, NotADirectoryError):
            return []
        # A bucket lists the marker that some tools make for a folder as an entry of that folder.
        names = map(posixpath.basename, entries - {self.path(folder).rstrip("/")})
        return sorted(posixpath.join(folder, name) for name in names if not name.startswith("."))

    @patient
    def sizes(self, *folders: str) -> dict[str, int]:
        """Of every file under these folders but hidden ones, by its path inside the store."""
        found = sorted({file for folder in folders for file in self._files_under(self.path(folder))})
        return {posixpath.relpath(path, self.root): size for path, size in found if not _HIDDEN.search(path)}

    def _files_under(self, path: str) -> Iterator[tuple[str, int]]:
        if not self.is_local:
            yield from ((file, entry["size"]) for file, entry in self.fs.find(path, detail=True).items())
            return
        # fsspec's `find` passes over a local folder that it cannot read, and what is not listed is not erased or kept.
        with suppress(FileNotFoundError):
            for entry in self.fs.ls(path, detail=True):
                is_folder = entry["type"] == "directory"
                yield from self._files_under(entry["name"]) if is_folder else [(entry["name"], entry["size"])]

    def damaged(self, name: str, sign: object) -> PairloomError:
        return PairloomError(f"{self.url(name)} is damaged: {' '.join(str(sign).split())}")

    @contextmanager
    def _asking_for(self, name: str) -> Iterator[None]:
        """Cloud libraries report a refusal with errors of any type, among them those that parsers use for damage."""
        try:
            yield
        except (PairloomError, MemoryError):
            raise
        except Exception as error:
            # fsspec calls a file on the web missing whatever the server answered.
            cause = error.__cause__ if hasattr(error.__cause__, "status") else error
            if self.is_local or (isinstance(error, FileNotFoundError) and getattr(cause, "status", 404) in (404, 410)):
                raise
            said = " ".join(str(cause).split()).rstrip(".") or type(cause).__name__
            raise StoreUnavailable(
                f"cannot read {self.url(name)}: {said}. Check the store's credentials and the connection to it"
            ) from error

    @patient
    def read(self, name: str) -> bytes:
        with self._asking_for(name):
            content = self.fs.cat_file(self.path(name))
        tally.add(files_opened=1, bytes_read=len(content))
        return content

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.read(name))
        except ValueError:
            raise self.damaged(name, "it is not JSON") from None

    @patient
    def check(self, blob: Blob) -> None:
        """Reads the whole file."""
        try:
            with self._asking_for(blob.path), self.fs.open(self.path(blob.path)) as file:
                checksum = hashlib.file_digest(file, "sha256").hexdigest()
        except FileNotFoundError:
            raise PairloomError(f"{self.url(blob.path)} is missing") from None
        tally.add(files_opened=1, bytes_read=blob.size)
        if checksum != blob.sha256:
            raise self.damaged(blob.path, "it does not match its checksum")

    def read_checked_table(self, blob: Blob, columns: Sequence[str] | None = None) -> pa.Table:
        """In one request."""
        try:
            content = self.read(blob.path)
        except FileNotFoundError:
            raise PairloomError(f"{self.url(blob.path)} is missing") from None
        if hashlib.sha256(content).hexdigest() != blob.sha256:
            raise self.damaged(blob.path, "it does not match its checksum")
        return pq.ParquetFile(pa.BufferReader(content)).read(columns=columns, use_threads=False)

    def read_record[RecordT: BaseModel](self, name: str, kind: type[RecordT], newest_format: int) -> RecordT:
        """Reads a JSON file that carries a format version."""
        try:
            content = self.read_json(name)
            if content["format"] > newest_format:
                raise PairloomError(f"{self.url(name)} has format {content['format']}; upgrade pairloom to open it")
            return kind.model_validate(content)
        except (ValueError, KeyError, TypeError):
            raise self.damaged(name, "a field is missing or of the wrong kind") from None

    @patient
    def read_table(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Columns that the table lacks are left out."""
        with self._asking_for(name), self.fs.open(self.path(name)) as opened:
            file = _WatchedFile(opened)
            tally.add(files_opened=1)
            try:
                # An Arrow thread that still holds a Python file when the interpreter exits aborts the process.
                parquet = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
                return parquet.read(columns=columns, use_threads=False)
            except (ValueError, OSError, pa.ArrowNotImplementedError) as error:
                if not self.is_local and file.failure:
                    raise file.failure from None
                # Arrow's own OSErrors, which have no number, are about the content.
                if getattr(error, "errno", None) or isinstance(error, FileNotFoundError):
                    raise
                raise self.damaged(name, error) from None

    def read_ranges(self, ranges: Sequence[tuple[str, int, int]]) -> list[bytes]:
        """The bytes at each (name, offset, length)."""
        if not ranges:
            return []
        names, offsets, lengths = zip(*ranges, strict=True)
        return self.read_column(pa.array(names).dictionary_encode(), np.array(offsets), np.array(lengths)).to_pylist()

    def read_column(self, names: pa.DictionaryArray, offsets: np.ndarray, lengths: np.ndarray) -> pa.LargeBinaryArray:
        """The same for columns. Remote spans are read side by side."""
        return gather_ranges(self._read_spans, names, offsets, lengths, LOCAL_GAP if self.is_local else _REMOTE_GAP)

    @patient
    def _read_spans(self, names: list[str], starts: list[int], ends: list[int]) -> list[bytes]:
        with self._asking_for(names[0]):
            spans = self.fs.cat_ranges(list(map(self.path, names)), starts, ends)
        for name, start, end, span in zip(names, starts, ends, spans, strict=True):
            if isinstance(span, Exception):
                with self._asking_for(name):
                    # An object store also refuses a range that starts past the end.
                    if self.is_local or self.fs.size(self.path(name)) >= end:
                        raise span
            if isinstance(span, Exception) or len(span) != end - start:
                raise OSError(f"{self.url(name)} is cut short: it ends before byte {end:,}")
        tally.add(files_opened=len(names), bytes_read=sum(ends) - sum(starts))
        return spans

    def write(self, name: str, content: bytes, *, exclusive: bool = False) -> Blob:
        """With `exclusive`, only one of several writers succeeds; the others get FileExistsError."""
        # A failed request may have been carried out, and its file would then be taken for another writer's.
        return (self._write if exclusive else patient(self._write))(name, content, exclusive)

    def _write(self, name: str, content: bytes, exclusive: bool) -> Blob:
        with Upload(self) as upload:
            upload.write(content)
            return upload.commit(name, exclusive=exclusive)

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value).encode())

    def write_note(self, name: str, text: str) -> None:
        """Writes a file that need not outlast a power cut."""
        with Upload(self) as upload:
            upload.write(text.encode())
            upload.commit(name, durable=False)

    def read_notes(self, folder: str) -> list[bytes]:
        return self.for_each(self.read, self.names(folder))

    def put(self, folder: str, suffix: str, content: bytes) -> Blob:
        """Stores content under a name made from it, so equal content is shared and no writer damages another's."""
        with Upload(self) as upload:
            upload.write(content)
            return upload.commit_by_content(folder, suffix)

    def put_table(self, folder: str, table: pa.Table) -> Blob:
        return self.put(folder, ".parquet", parquet_bytes(table))

    def remove(self, name: str) -> None:
        """A file, or a folder with all that it holds."""
        if not self.is_local:
            # There, `rm` would read brackets and stars in the store's name as a pattern, and not report a refusal.
            self.for_each(self._remove_file, [path for path, _ in self._files_under(self.path(name))])
            return
        with suppress(FileNotFoundError):
            self.fs.rm(self.path(name), recursive=True)

    def remove_files(self, names: Sequence[str]) -> None:
        self.for_each(self._remove_file, list(map(self.path, names)))

    @patient
    def _remove_file(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm_file(path)

    def for_each(self, request: Callable[[Any], Any], files: Sequence[Any]) -> list[Any]:
        """Side by side, where each request has a long way to go."""
        if self.is_local:
            return list(map(request, files))
        with ThreadPoolExecutor(_THREADS) as pool:
            return list(pool.map(request, files))
