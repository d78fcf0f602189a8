"""What passes between a worker and a model server. Nothing is pickled.

A message is a JSON header and arrays in the safetensors format. A request's inputs are not in its message: they wait in
the worker's shared memory, whose descriptor comes with its greeting.
"""

import ctypes
import json
import math
import os
import socket
import struct
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.models.serving.model import Arrays, RowTypes

_SIZES = struct.Struct("<QQ")
_CLOSE_ON_EXEC = 1


class ModelRequest(NamedTuple):
    number: int
    offset: int
    """Where its arrays lie in the shared memory, end to end."""
    rows: int
    row_types: RowTypes


def send(peer: socket.socket, header: dict[str, Any], arrays: Arrays | None = None) -> None:
    """If the peer has gone, the next `receive` says so."""
    text = json.dumps(header).encode()
    body = safetensors.numpy.save({name: np.ascontiguousarray(at) for name, at in arrays.items()}) if arrays else b""
    with suppress(OSError):
        peer.sendall(_SIZES.pack(len(text), len(body)) + text + body, socket.MSG_NOSIGNAL)


def send_failure(peer: socket.socket, error: Exception) -> None:
    cause = "".join(traceback.format_exception(error)).strip()
    send(peer, {"error": str(error) if isinstance(error, PairloomError) else f"a model failed: {cause}"})


def receive(peer: socket.socket) -> tuple[dict[str, Any], Arrays]:
    """Raises OSError if the peer has gone."""
    text, body = (_exactly(peer, size) for size in _SIZES.unpack(_exactly(peer, _SIZES.size)))
    return json.loads(text), safetensors.numpy.load(body) if body else {}


def requests_from(peer: socket.socket) -> Iterator[ModelRequest]:
    """Until the peer has gone."""
    with suppress(OSError):
        while True:
            request = ModelRequest(**receive(peer)[0])
            yield request._replace(
                row_types={name: (kind, tuple(at)) for name, (kind, at) in request.row_types.items()}
            )


def _exactly(peer: socket.socket, size: int) -> bytes:
    received = bytearray()
    while len(received) < size:
        if not (piece := peer.recv(size - len(received))):
            raise ConnectionResetError
        received += piece
    return bytes(received)


class SharedMemory:
    """A file in memory that has no name. Unlike /dev/shm, it is not small in a container, and cannot be left behind."""

    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None:
            # Some builds of Python lack os.memfd_create.
            descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"pairloom-inputs", _CLOSE_ON_EXEC)
            if descriptor < 0:
                raise OSError(ctypes.get_errno(), "cannot make shared memory for a model's inputs")
        self.descriptor = descriptor

    def __del__(self) -> None:
        with suppress(AttributeError):
            os.close(self.descriptor)

    def write(self, offset: int, arrays: Arrays) -> None:
        for array in arrays.values():
            rest = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            while len(rest):
                written = os.pwrite(self.descriptor, rest.data, offset)
                rest, offset = rest[written:], offset + written

    def read(self, request: ModelRequest, first: int, into: Arrays) -> None:
        """Fills the arrays with the request's rows from `first` on."""
        offset = request.offset
        for name, (dtype, shape) in request.row_types.items():
            row_bytes, target = np.dtype(dtype).itemsize * math.prod(shape), into[name].reshape(-1).view(np.uint8)
            if os.preadv(self.descriptor, [target.data], offset + first * row_bytes) != len(target):
                raise ValueError("a request lies outside its shared memory")
            offset += request.rows * row_bytes


def greet(server: socket.socket, memory: SharedMemory, model: str) -> None:
    with suppress(OSError):
        server.sendmsg([b"\0"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", memory.descriptor))])
    send(server, {"model": model})


def greeting(worker: socket.socket) -> tuple[SharedMemory, str]:
    if not (descriptors := socket.recv_fds(worker, 1, 1)[1]):
        raise ConnectionResetError
    return SharedMemory(descriptors[0]), receive(worker)[0]["model"]


def packed(items: Sequence[bytes]) -> Arrays:
    """Items as they are, in one row."""
    return {"ends": np.cumsum([[*map(len, items)]], 1), "bytes": np.frombuffer(b"".join(items), np.uint8)[None]}


def unpacked(arrays: Arrays) -> list[bytes]:
    return [piece.tobytes() for piece in np.split(arrays["bytes"][0], arrays["ends"][0, :-1])]
