"""A folder at any fsspec URL, in which a file is either whole or absent."""

import hashlib
import json
import os
import posixpath
import tempfile
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem
from pydantic import BaseModel

from pairloom.curation import roots
from pairloom.curation.credentials import avoid_metadata_probes, masked
from pairloom.curation.errors import PairloomError, UsageError

NAME_LENGTH = 24
INCOMPLETE, SCRATCH = ".incomplete", "staging/jobs"
_DELETING_THREADS = 16
# Reading this many bytes between two ranges costs less than another call, or another request.
_LOCAL_GAP, _REMOTE_GAP = 16 << 10, 256 << 10
_FILE_BITS = 44
Location = str | os.PathLike[str]
RecordT = TypeVar("RecordT", bound=BaseModel)


class Blob(BaseModel, frozen=True):
    """A stored file, by its path inside the store."""

    path: str
    size: int
    sha256: str


def digest(*parts: Any) -> str:
    """A name for whatever is made from these JSON values and settings."""
    text = json.dumps(parts, sort_keys=True, default=lambda model: model.model_dump(mode="json"))
    return hashlib.sha256(text.encode()).hexdigest()[:NAME_LENGTH]


def listed(locations: Location | Sequence[Location]) -> list[str]:
    return [os.fspath(at) for at in ([locations] if isinstance(locations, str | os.PathLike) else locations)]


def file_system_of(url: str, **options: Any) -> tuple[Any, str]:
    if masked(url) != url:
        raise ValueError("credentials go in the environment, such as AWS_SECRET_ACCESS_KEY, and not in this URL")
    roots.require(url)
    avoid_metadata_probes(url)
    return fsspec.url_to_fs(url, use_listings_cache=False, **options)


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

    def exists(self, name: str = "") -> bool:
        return self.fs.exists(self.path(name))

    def holds(self, blob: Blob) -> bool:
        return self.exists(blob.path) and self.fs.size(self.path(blob.path)) == blob.size

    def names(self, folder: str = "") -> list[str]:
        """The entries of a folder, in order, as paths inside the store."""
        try:
            entries = self.fs.ls(self.path(folder), detail=False)
        except FileNotFoundError:
            return []
        return sorted(posixpath.join(folder, posixpath.basename(entry.rstrip("/"))) for entry in entries)

    def sizes(self, *folders: str) -> dict[str, int]:
        """Of every file under these folders, by its path inside the store."""
        found = {path: entry for at in folders for path, entry in self.fs.find(self.path(at), detail=True).items()}
        return {posixpath.relpath(path, self.root): found[path]["size"] for path in sorted(found) if path[-1] != "/"}

    def read(self, name: str) -> bytes:
        return self.fs.cat_file(self.path(name))

    def read_json(self, name: str) -> Any:
        return json.loads(self.read(name))

    def read_record(self, name: str, kind: type[RecordT], newest_format: int) -> RecordT:
        """Reads a JSON file that carries a format version."""
        try:
            content = self.read_json(name)
            if content["format"] > newest_format:
                raise PairloomError(f"{self.url(name)} has format {content['format']}; upgrade pairloom to open it")
            return kind.model_validate(content)
        except (ValueError, KeyError, TypeError):
            raise PairloomError(f"{self.url(name)} is damaged") from None

    def read_table(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Columns that the table lacks are left out."""
        with self.fs.open(self.path(name)) as file:
            # An Arrow thread that still holds a Python file when the interpreter exits aborts the process.
            return pq.ParquetFile(file, pre_buffer=False).read(columns=columns, use_threads=False)

    def read_ranges(self, ranges: Sequence[tuple[str, int, int]]) -> list[bytes]:
        """The bytes at each (name, offset, length)."""
        if not ranges:
            return []
        names, offsets, lengths = zip(*ranges, strict=True)
        return self.read_column(pa.array(names).dictionary_encode(), np.array(offsets), np.array(lengths)).to_pylist()

    def read_column(self, names: pa.DictionaryArray, offsets: np.ndarray, lengths: np.ndarray) -> pa.LargeBinaryArray:
        """The same for columns. Neighbours are read together, and remote spans side by side."""
        order = np.lexsort((offsets, files := names.indices.to_numpy().astype(np.int64)))
        # All files on one line, each far from the next.
        starts = (files << _FILE_BITS | offsets)[order]
        reach = np.maximum.accumulate(starts + lengths[order])
        opens_span = np.r_[True, starts[1:] > reach[:-1] + (_LOCAL_GAP if self.is_local else _REMOTE_GAP)]
        span_starts, span_ends = starts[opens_span], reach[np.roll(opens_span, -1)]
        spans = self._read_spans(names.dictionary.take(span_starts >> _FILE_BITS), span_starts, span_ends)
        sizes, places = span_ends - span_starts, np.empty_like(order)
        places[order] = starts + (sizes.cumsum() - sizes - span_starts)[opens_span.cumsum() - 1]
        content = pa.array(np.frombuffer(b"".join(spans), np.uint8))
        pieces = pa.LargeListViewArray.from_arrays(places, lengths.astype(np.int64), content).flatten()
        bounds = pa.py_buffer(np.r_[0, lengths.cumsum()].astype(np.int64) + pieces.offset)
        return pa.Array.from_buffers(pa.large_binary(), len(lengths), [None, bounds, pieces.buffers()[1]])

    def _read_spans(self, names: pa.Array, starts: np.ndarray, ends: np.ndarray) -> list[bytes]:
        paths = [self.path(name) for name in names.to_pylist()]
        firsts, lasts = ((at % 2**_FILE_BITS).tolist() for at in (starts, ends))
        spans = self.fs.cat_ranges(paths, firsts, lasts)
        for name, first, last, span in zip(names, firsts, lasts, spans, strict=True):
            if isinstance(span, Exception):
                raise span
            if len(span) != last - first:
                raise OSError(f"{self.url(name.as_py())} is cut short: it ends before byte {last:,}")
        return spans

    def write(self, name: str, content: bytes, *, exclusive: bool = False) -> Blob:
        """With `exclusive`, only one of several writers succeeds; the others get FileExistsError."""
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
        return [self.read(name) for name in self.names(folder)]

    def put(self, folder: str, suffix: str, content: bytes) -> Blob:
        """Stores content under a name made from it, so equal content is shared and no writer damages another's."""
        with Upload(self) as upload:
            upload.write(content)
            return upload.commit_by_content(folder, suffix)

    def put_table(self, folder: str, table: pa.Table) -> Blob:
        return self.put(folder, ".parquet", parquet_bytes(table))

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm(self.path(name), recursive=True)

    def remove_files(self, names: Sequence[str]) -> None:
        def remove(path: str) -> None:
            with suppress(FileNotFoundError):
                self.fs.rm_file(path)

        with ThreadPoolExecutor(_DELETING_THREADS) as pool:
            list(pool.map(remove, list(map(self.path, names))))


def parquet_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    # One chunk, so that the bytes depend on the rows and not on how they arrived.
    # Most columns are hashes and URLs, for which a dictionary is built only to be thrown away.
    pq.write_table(table.combine_chunks(), sink, compression="zstd", use_dictionary=False, write_statistics=False)
    return sink.getvalue().to_pybytes()


class Upload:
    """A file that is written aside and enters the store on `commit`."""

    def __init__(self, store: Store, *, read_soon: bool = True) -> None:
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
        self._file.close()

    def write(self, content: bytes | memoryview) -> int:
        self._hash.update(content)
        self.size += len(content)
        return self._file.write(content)

    def commit_by_content(self, folder: str, suffix: str) -> Blob:
        return self.commit(f"{folder}/{self._hash.hexdigest()[:NAME_LENGTH]}{suffix}")

    def commit(self, name: str, *, exclusive: bool = False, durable: bool = True) -> Blob:
        self._file.flush()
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
        return Blob(path=name, size=self.size, sha256=self._hash.hexdigest())
