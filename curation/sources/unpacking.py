"""Compressed files, told by their first bytes, as streams that can seek."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from typing import IO, Any, cast

import pyarrow as pa

PACKED_SUFFIX = re.compile(r"\.(gz|zstd?|bz2|xz)$", re.IGNORECASE)
DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError)
_BZIP2 = re.compile(rb"BZh[1-9]1AY&SY")
_ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")


def unpacked(file: IO[bytes]) -> IO[bytes]:
    start = file.read(10)
    file.seek(0)
    if start.startswith(b"\x1f\x8b"):
        return cast(IO[bytes], gzip.GzipFile(fileobj=file))
    if start.startswith(b"\xfd7zXZ\0"):
        return lzma.LZMAFile(file)
    if _BZIP2.match(start):
        return bz2.BZ2File(file)
    return io.BufferedReader(_Zstd(file), 1 << 16) if _ZSTD.match(start) else file


def is_packed(stream: Any) -> bool:
    """Such a stream can only seek by unpacking all that comes before."""
    return isinstance(getattr(stream, "raw", stream), gzip.GzipFile | lzma.LZMAFile | bz2.BZ2File | _Zstd)


class _Zstd(io.RawIOBase):
    """Arrow's decoder notices a file that is cut short, but only reads forward."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._rewind()

    def _rewind(self) -> None:
        self._file.seek(0)
        self._stream, self._position = pa.input_stream(_Lent(self._file), "zstd"), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto(buffer)
        self._position += count
        return count

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            raise io.UnsupportedOperation("unpack it first")
        target = offset + self._position * (whence == io.SEEK_CUR)
        if target < self._position:
            self._rewind()
        while self._position < target and self.read(min(target - self._position, 1 << 20)):
            pass
        return self._position


class _Lent(io.RawIOBase):
    """Arrow closes what it is given."""

    def __init__(self, file: IO[bytes]) -> None:
        self.read = file.read  # type: ignore[method-assign]

    def readable(self) -> bool:
        return True
