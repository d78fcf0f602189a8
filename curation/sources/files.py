"""Finding, stamping and reading files on the file system that a source lives on."""

import os
import posixpath
import stat
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from pairloom.curation.errors import RowFailure

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif", ".mpo"}
    | {".heic", ".heif", ".jxl", ".jp2", ".ico"}
)
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "blob_id", "created")


def suffix_of(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


class Volume:
    """The file system of one source. What a source refers to is looked for here and nowhere else."""

    def __init__(self, location: str) -> None:
        self.fs, self.path = fsspec.url_to_fs(location, use_listings_cache=False)
        self.is_local = isinstance(self.fs, LocalFileSystem)

    def url(self, path: str) -> str:
        return path if self.is_local else self.fs.unstrip_protocol(path)

    def open(self, path: str) -> IO[bytes]:
        return open(path, "rb") if self.is_local else self.fs.open(path)

    def stamp(self, path: str) -> Any:
        try:
            if self.is_local:
                status = os.stat(path)
                return status.st_size, status.st_mtime_ns, status.st_mode
            info = self.fs.info(path)
        except (OSError, ValueError):
            return None
        return info["size"], [str(info[key]) for key in _VERSION_KEYS if key in info]

    def content(self, path: str, max_bytes: int) -> bytes:
        """A whole regular file, or RowFailure."""
        try:
            if self.is_local:
                status = os.stat(path)
                is_file, size = stat.S_ISREG(status.st_mode), status.st_size
            else:
                info = self.fs.info(path)
                is_file, size = info["type"] == "file", info["size"] or 0
            if not is_file:
                raise RowFailure("not_a_file", path)
            if size > max_bytes:
                raise RowFailure("too_large", f"{size:,} bytes")
            with self.open(path) as file:
                return file.read(size)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            raise RowFailure("file_missing", path) from None
        except OSError as error:
            raise RowFailure("file_unreadable", f"{path}: {error.strerror or error}") from None
