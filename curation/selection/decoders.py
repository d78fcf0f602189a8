"""Turns batches of stored JPEGs into a model's pixels, on other processes' cores."""

import ctypes
import mmap
import os
import subprocess
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import chain
from multiprocessing.connection import Connection, Pipe
from queue import SimpleQueue
from typing import IO, Self

import numpy as np

from pairloom.curation.core.children import start_module
from pairloom.curation.models.inputs import Preprocessor

_CHUNK_IMAGES = 32
# While a process works in one slot, this one empties and fills the other.
_SLOTS = 2
_CLOSE_ON_EXEC = 1
_CACHE_BYTES = 512 << 20
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would return each image's memory to the system, and getting it back takes a third of the time.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}


class Decoders:
    """With no processes, the caller's thread does the work. Any number of threads may call.

    If the pixels of all `samples` that are going to come fit in memory, they are decoded once and not in every pass.
    """

    def __init__(self, processes: int = 0, samples: int | None = None) -> None:
        self._samples, self._room = samples, _CACHE_BYTES
        self._kept: dict[Preprocessor, dict[str, np.ndarray] | None] = {}
        self._pool = _Pool(processes) if processes else None

    @classmethod
    def beside(cls, device: str, cores: int, samples: int) -> Self:
        """For a model on this kind of device. On a CPU it leaves no core idle, and an accelerator needs one."""
        return cls(0 if device == "cpu" else cores - 1, samples)

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def pixels(
        self,
        preprocessor: Preprocessor,
        keys: Sequence[str],
        jpegs: Sequence[bytes],
        out: np.ndarray | None = None,
        known: Mapping[str, np.ndarray] | None = None,
    ) -> np.ndarray:
        """The same as `preprocessor.pixels(jpegs)`. `known` holds pixels by key that need no decoding."""
        preprocessor = replace(preprocessor, tokenizer_json=b"")
        pixels = np.empty((len(jpegs), *row_shape(preprocessor)), np.uint8) if out is None else out
        kept, missing = self._kept_for(preprocessor, pixels[0].nbytes), []
        known = known or kept or {}
        for row, key in enumerate(keys):
            if key in known:
                pixels[row] = known[key]
            else:
                missing.append(row)
        if self._pool:
            self._pool.decode(preprocessor, jpegs, pixels, missing)
        else:
            for row in missing:
                pixels[row] = preprocessor.pixels([jpegs[row]])[0]
        if kept is not None:
            kept.update((keys[row], pixels[row].copy()) for row in missing)
        return pixels

    def _kept_for(self, preprocessor: Preprocessor, bytes_each: int) -> dict[str, np.ndarray] | None:
        if self._samples and preprocessor not in self._kept:
            fits = self._samples * bytes_each <= self._room
            self._room -= fits * self._samples * bytes_each
            self._kept[preprocessor] = {} if fits else None
        return self._kept.get(preprocessor)


@cache
def row_shape(preprocessor: Preprocessor) -> tuple[int, ...]:
    return preprocessor.prepared(np.zeros((1, 1, 3), np.uint8)).shape


class _Slot:
    """One way to a process: a socket for requests, and a file in memory that both can reach."""

    def __init__(self, connection: Connection, file: IO[bytes], process: subprocess.Popen) -> None:
        self.connection, self.file, self.process = connection, file, process
        self._mapped = np.empty(0, np.uint8)

    def decoded(self, preprocessor: Preprocessor, jpegs: Sequence[bytes]) -> np.ndarray:
        """Flat, and good until the next call."""
        start = os.pwritev(self.file.fileno(), jpegs, 0)
        try:
            self.connection.send((preprocessor, list(map(len, jpegs))))
            stop = self.connection.recv()
        except (EOFError, ConnectionError):
            raise ConnectionError(
                f"a process that decodes images has ended with status {self.process.wait()}"
            ) from None
        if stop > len(self._mapped):
            self._mapped = np.frombuffer(mmap.mmap(self.file.fileno(), stop), np.uint8)
        return self._mapped[start:stop]


class _Pool:
    """Not multiprocessing's, whose processes are forks of one with threads or else run the user's script again."""

    def __init__(self, size: int) -> None:
        self._free: SimpleQueue[_Slot] = SimpleQueue()
        self._threads = ThreadPoolExecutor(_SLOTS * size, "pairloom-decoder")
        slots = list(chain(*zip(*(_start() for _ in range(size)), strict=True)))
        for slot in slots:
            self._free.put(slot)
        self.close = weakref.finalize(self, _end, self._threads, slots)

    def decode(self, preprocessor: Preprocessor, jpegs: Sequence[bytes], out: np.ndarray, rows: list[int]) -> None:
        def fill(chunk: list[int]) -> None:
            slot = self._free.get()
            try:
                flat = slot.decoded(preprocessor, [jpegs[row] for row in chunk])
                out[chunk] = flat.reshape(len(chunk), *out.shape[1:])
            finally:
                self._free.put(slot)

        list(self._threads.map(fill, (rows[at : at + _CHUNK_IMAGES] for at in range(0, len(rows), _CHUNK_IMAGES))))


def _start() -> list[_Slot]:
    ours, theirs = zip(*(Pipe() for _ in range(_SLOTS)), strict=True)
    files = [_file_in_memory() for _ in range(_SLOTS)]
    numbers = [end.fileno() for slot in zip(theirs, files, strict=True) for end in slot]
    # In a session of its own, so that Ctrl-C reaches its parent alone.
    options = {"pass_fds": numbers, "start_new_session": True}
    process = start_module(f"{__package__}.decoder_process", list(map(str, numbers)), _ENVIRONMENT, **options)
    for end in theirs:
        end.close()
    return [_Slot(connection, file, process) for connection, file in zip(ours, files, strict=True)]


def _file_in_memory() -> IO[bytes]:
    """It has no name, so it cannot be left behind, and a container's small /dev/shm does not limit it."""
    # Some builds of Python lack os.memfd_create.
    create = getattr(ctypes.CDLL(None), "memfd_create", None)
    if create and (number := create(b"pairloom-pixels", _CLOSE_ON_EXEC)) >= 0:
        return os.fdopen(number, "r+b", 0)
    return tempfile.TemporaryFile(buffering=0)


def _end(threads: ThreadPoolExecutor, slots: list[_Slot]) -> None:
    for process in {slot.process for slot in slots}:
        process.kill()
        process.communicate()
    threads.shutdown(cancel_futures=True)
    for slot in slots:
        slot.connection.close()
        slot.file.close()
