"""Turns batches of stored JPEGs into a model's pixels, on other processes' cores."""

import os
import subprocess
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from multiprocessing.connection import Connection, Pipe
from queue import SimpleQueue
from typing import IO, Self

import numpy as np

from pairloom.curation.core.children import start_module
from pairloom.curation.models.inputs import Preprocessor

_CHUNK_IMAGES = 32
# While a process works in one slot, this one empties and fills the other.
_SLOTS = 2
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
        for key, jpeg, row in zip(keys, jpegs, pixels, strict=True):
            if key in known:
                row[:] = known[key]
            else:
                missing.append((key, jpeg, row))
        if self._pool:
            self._pool.decode(preprocessor, [(jpeg, row) for _, jpeg, row in missing])
        else:
            for _, jpeg, row in missing:
                row[:] = preprocessor.pixels([jpeg])[0]
        if kept is not None:
            kept.update((key, row.copy()) for key, _, row in missing)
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


class _Pool:
    """Not multiprocessing's, whose processes are forks of one with threads or else run the user's script again."""

    def __init__(self, size: int) -> None:
        self._free: SimpleQueue[tuple[Connection, IO[bytes], subprocess.Popen]] = SimpleQueue()
        self._threads = ThreadPoolExecutor(_SLOTS * size, "pairloom-decoder")
        started = [_start() for _ in range(size)]
        for slot in range(_SLOTS):
            for process, slots in started:
                self._free.put((*slots[slot], process))
        self.close = weakref.finalize(self, _end, self._threads, started)

    def decode(self, preprocessor: Preprocessor, work: Sequence[tuple[bytes, np.ndarray]]) -> None:
        chunks = (work[start : start + _CHUNK_IMAGES] for start in range(0, len(work), _CHUNK_IMAGES))
        list(self._threads.map(partial(self._decode_chunk, preprocessor), chunks))

    def _decode_chunk(self, preprocessor: Preprocessor, chunk: Sequence[tuple[bytes, np.ndarray]]) -> None:
        jpegs, rows = zip(*chunk, strict=True)
        connection, file, process = slot = self._free.get()
        try:
            start = os.pwritev(file.fileno(), jpegs, 0)
            connection.send((preprocessor, list(map(len, jpegs))))
            if connection.recv() - start != os.preadv(file.fileno(), rows, start):
                raise MemoryError("decoded images did not fit in shared memory")
        except (EOFError, ConnectionError):
            raise ConnectionError(f"a process that decodes images has ended with status {process.wait()}") from None
        finally:
            self._free.put(slot)


_Started = tuple[subprocess.Popen, list[tuple[Connection, IO[bytes]]]]


def _start() -> _Started:
    ours, theirs = zip(*(Pipe() for _ in range(_SLOTS)), strict=True)
    files = [_file_in_memory() for _ in range(_SLOTS)]
    numbers = [end.fileno() for slot in zip(theirs, files, strict=True) for end in slot]
    # In a session of its own, so that Ctrl-C reaches its parent alone.
    options = {"pass_fds": numbers, "start_new_session": True}
    process = start_module(f"{__package__}.decoder_process", list(map(str, numbers)), _ENVIRONMENT, **options)
    for end in theirs:
        end.close()
    return process, list(zip(ours, files, strict=True))


def _file_in_memory() -> IO[bytes]:
    """It has no name, so it cannot be left behind, and a container's small /dev/shm does not limit it."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("pairloom-pixels"), "r+b", 0)
    return tempfile.TemporaryFile(buffering=0)


def _end(threads: ThreadPoolExecutor, started: list[_Started]) -> None:
    for process, _ in started:
        process.kill()
        process.communicate()
    threads.shutdown(cancel_futures=True)
    for _, slots in started:
        for connection, file in slots:
            connection.close()
            file.close()
