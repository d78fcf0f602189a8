"""Finding, stamping and opening files on the file system that a source lives on."""

import io
import os
import posixpath
import re
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple, cast

from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractBufferedFile
from yarl import URL

from pairloom.curation.core import credentials, roots
from pairloom.curation.core.errors import PairloomError, RowFailure
from pairloom.curation.core.locations import file_system_of
from pairloom.curation.sources.clutter import is_clutter
from pairloom.curation.sources.unpacking import DAMAGE, unpacked

# Formats that the decoder lacks are listed too: they should fail in the ledger, not be passed over.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif", ".mpo"}
    | {".heic", ".heif", ".hif", ".jxl", ".jp2"}
)
IMAGE_SIGNATURE = re.compile(
    rb"BM.{4}\0{4}|\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*"
    rb"|....ftyp(avi[fs]|hei[cxms]|hev[cx]|mif1|msf1)",
    re.DOTALL,
)
SIGNATURE_BYTES = 12
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "blob_id", "created")
# A snapshot or a cache can hold far more files than the data beside it.
_MAX_COUNTED_CLUTTER = 100_000


class Listing(NamedTuple):
    """Paths relative to a folder, in order."""

    names: list[str]
    clutter: list[str]
    is_whole: bool


class NotASource(PairloomError):
    """An intact file that holds no images. It is an error to name one, but a folder may contain some."""


def suffix_of(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def is_web(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


class Volume:
    """The file system of one source. What a source refers to is looked for here and nowhere else."""

    def __init__(self, location: str) -> None:
        self.is_web = is_web(location)
        whole_urls = credentials.given() if self.is_web else {}
        try:
            self.fs, self.path = file_system_of(location, skip_instance_cache=bool(whole_urls))
        except (ImportError, ValueError, OSError) as error:
            raise PairloomError(f"cannot open the source {location}: {error}") from None
        self.is_local = isinstance(self.fs, LocalFileSystem)
        if whole_urls:
            # Every request goes through this, so no path that a reader sees holds the secret.
            self.fs.encode_url = lambda url: URL(whole_urls.get(url, url))
        self._chain = "".join(location.partition("::")[1:])

    def url(self, path: str) -> str:
        return path if self.is_local else self.fs.unstrip_protocol(path) + self._chain

    def resolve(self, reference: str, folder: str) -> str:
        """The path that a table in `folder` means. RowFailure if that is on another file system."""
        path = reference.replace("\\", "/")
        scheme, has_scheme, _ = path.partition("://")
        if has_scheme:
            protocols = (self.fs.protocol,) if isinstance(self.fs.protocol, str) else self.fs.protocol
            if scheme not in protocols:
                raise RowFailure("unsupported_scheme", f"{scheme}:// is not the table's own file system")
            return self.fs._strip_protocol(path)
        if path.startswith("/") and not self.is_local:
            raise RowFailure("path_not_allowed", "a remote table cannot name a local file")
        return posixpath.normpath(posixpath.join(folder, path))

    def files_under(self, folder: str) -> list[str]:
        return self.listing(folder).names

    def names_in(self, folder: str) -> list[str]:
        """Without what is in its sub-folders."""
        roots.require(self.url(folder))
        if self.is_local:
            return sorted(os.listdir(folder))
        return sorted(posixpath.basename(path.rstrip("/")) for path in self.fs.ls(folder, detail=False))

    def listing(self, folder: str, limit: int | None = None, *, is_strict: bool = True) -> Listing:
        """Stops at the end of the sub-folder that passes `limit`. Unless strict, what cannot be listed is left out."""
        names: list[str] = []
        clutter: list[str] = []
        counted = min(limit or _MAX_COUNTED_CLUTTER, _MAX_COUNTED_CLUTTER)
        for batch in self._walk(folder, counted, is_strict) if self.is_local else self._remote_walk(folder, limit):
            if limit and len(names) > limit:
                return Listing(sorted(names), sorted(clutter), False)
            for name in batch:
                (clutter if is_clutter(name) else names).append(name)
        return Listing(sorted(names), sorted(clutter), True)

    def _remote_walk(self, folder: str, limit: int | None) -> Iterator[list[str]]:
        steps = self.fs.walk(folder) if limit and limit < _MAX_COUNTED_CLUTTER else None
        batches = (
            ([f"{parent}/{name}" for name in files] for parent, _, files in steps) if steps else [self.fs.find(folder)]
        )
        for paths in batches:
            yield [posixpath.relpath(path, folder or ".") for path in paths if not path.endswith("/")]

    def _walk(self, folder: str, counted: int, is_strict: bool) -> Iterator[list[str]]:
        """Linked folders are followed once."""

        def refuse(error: OSError) -> None:
            raise error

        def under(parent: str, names: list[str]) -> list[str]:
            prefix = posixpath.join(parent, "")[len(posixpath.join(folder, "")) :]
            return [prefix + name for name in names]

        seen = set()
        for parent, folders, files in os.walk(folder, onerror=refuse if is_strict else None, followlinks=True):
            if is_strict:
                roots.require(parent)
            if (real := os.path.realpath(parent)) in seen or not roots.allows(parent):
                folders.clear()
                continue
            seen.add(real)
            found = under(parent, files)
            for name in filter(is_clutter, folders if is_strict else ()):
                found += _first_files(posixpath.join(parent, name), counted, under)
            folders[:] = sorted(name for name in folders if not is_clutter(name))
            yield found

    def size(self, path: str) -> int:
        """Of a regular file; opening a pipe or a device could block for ever."""
        if not roots.allows(self.url(path)):
            raise RowFailure("path_not_allowed", "it is outside the folders that this job may use")
        if self.is_local:
            status = os.stat(path)
            is_file, size = stat.S_ISREG(status.st_mode), status.st_size
        else:
            info = self.fs.info(path)
            is_file, size = info["type"] == "file", info["size"] or 0
        if not is_file:
            raise RowFailure("not_a_file", "it is not a regular file")
        return size

    def stamp(self, path: str) -> Any:
        if not roots.allows(self.url(path)):
            return None
        try:
            if self.is_local:
                status = os.stat(path)
                return status.st_size, status.st_mtime_ns, status.st_mode
            info = self.fs.info(path)
        except (OSError, ValueError):
            return None
        return info["size"], [str(info[key]) for key in _VERSION_KEYS if key in info]

    def content(self, path: str, max_bytes: int) -> bytes:
        """A whole file that a row refers to, or RowFailure."""
        try:
            check_size(size := self.size(path), max_bytes)
            with open(path, "rb") if self.is_local else self.fs.open(path) as file:
                return file.read(size)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            raise RowFailure("file_missing", self.url(path)) from None
        except OSError as error:
            if not self.is_local and not isinstance(error, PermissionError):
                # A store that is down says nothing about the row, and the failure would be kept as its result.
                raise PairloomError(f"cannot read {self.url(path)}: {error}") from None
            raise RowFailure("file_unreadable", f"{self.url(path)}: {error.strerror or error}") from None

    @contextmanager
    def open(self, path: str) -> Iterator[IO[bytes]]:
        """A source file, unpacked if its bytes are compressed, whatever its name. Failing to read it fails the job."""
        with self.errors_named(path):
            self.size(path)
            with open(path, "rb") if self.is_local else _to_true_end(self.fs.open(path)) as file:
                yield unpacked(file)

    @contextmanager
    def errors_named(self, path: str) -> Iterator[None]:
        """Whatever goes wrong in reading becomes one line that names the file."""
        try:
            yield
        except (PairloomError, MemoryError):
            raise
        except RowFailure as failure:
            raise PairloomError(f"cannot read {self.url(path)}: {failure.detail}") from None
        except DAMAGE as error:
            raise PairloomError(f"{self.url(path)} is cut short or damaged: {error}") from None
        except Exception as error:
            # Each remote file system lets its own client's errors through.
            if self.is_local and not isinstance(error, OSError | UnicodeError):
                raise
            where = getattr(error, "filename", None) if self.is_local else None
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            raise PairloomError(f"cannot read {where or self.url(path)}: {cause}") from None


def check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise RowFailure("too_large", f"{size:,} bytes; the limit is {max_bytes:,}")


def _first_files(folder: str, count: int, under: Callable[[str, list[str]], list[str]]) -> list[str]:
    found: list[str] = []
    for parent, folders, files in os.walk(folder) if roots.allows(folder) else ():
        folders.sort()
        found += under(parent, files)
        if len(found) >= count:
            break
    return found


def _to_true_end(file: Any) -> IO[bytes]:
    """fsspec stops at the listed size, but a store that unzips as it serves lists the zipped size."""
    if not isinstance(file, AbstractBufferedFile):
        return file
    try:
        if file.size is not None and not file._fetch_range(file.size, file.size + 1):
            return cast(IO[bytes], file)
    except ValueError:  # A web server without range requests: it, too, can only be read whole.
        pass
    except OSError:  # Some stores refuse a range past the end.
        return cast(IO[bytes], file)
    with file:
        return io.BytesIO(file._fetch_range(0, sys.maxsize))
