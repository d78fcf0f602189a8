"""Where a local shuffle's blocks wait. Beam's local runner would hold several copies of them all in the driver."""

import fcntl
import os
import struct
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

_TICKET = struct.Struct("QQ")
# The file's own lock keeps out other processes only.
_one_thread = threading.Lock()


class Spool(NamedTuple):
    """A temporary file that every worker has open. It has no name, so not even a killed job leaves texts behind."""

    descriptor: int

    def put(self, content: bytes) -> bytes:
        """Gives a ticket for `get`."""
        try:
            start = self._reserve(len(content))
            rest, place = memoryview(content), start
            while rest:
                written = os.pwrite(self.descriptor, rest, place)
                rest, place = rest[written:], place + written
        except OSError as error:
            raise OSError(error.errno, error.strerror, tempfile.gettempdir()) from None
        return _TICKET.pack(len(content), start)

    def get(self, ticket: bytes) -> bytes:
        return os.pread(self.descriptor, *_TICKET.unpack(ticket))

    def clear(self) -> None:
        os.ftruncate(self.descriptor, 0)

    def _reserve(self, length: int) -> int:
        with _one_thread:
            fcntl.lockf(self.descriptor, fcntl.LOCK_EX)
            try:
                start = os.fstat(self.descriptor).st_size
                os.ftruncate(self.descriptor, start + length)
            finally:
                fcntl.lockf(self.descriptor, fcntl.LOCK_UN)
        return start


@contextmanager
def new_spool() -> Iterator[Spool]:
    with tempfile.TemporaryFile() as file:
        # A daemon may have closed its standard input, and in a worker that number stands for another file.
        descriptor = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 3)
    try:
        yield Spool(descriptor)
    finally:
        os.close(descriptor)
