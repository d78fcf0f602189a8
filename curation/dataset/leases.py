"""How jobs that share a dataset know of each other, on local disk and on object stores.

A lease is a file. On local disk it is alive while its process holds a lock on it, and elsewhere while it is renewed.
Local leases and epochs are empty files, so that `gc` can run on a full disk.
"""

import fcntl
import os
import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from pairloom.curation.core.progress import say
from pairloom.curation.core.store import Store

_FOLDER = "leases"
_EPOCH = f"{_FOLDER}/epoch"
_RENEW_SECONDS, EXPIRY_SECONDS = 10, 60
_QUIET_SECONDS = 2


class Lease:
    def __init__(self, store: Store, kind: str) -> None:
        self.name, self._store = f"{_FOLDER}/{kind}-{uuid.uuid4().hex}", store
        self._ended = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)
        self._file = None
        if store.is_local:
            os.makedirs(store.path(_FOLDER), exist_ok=True)
            self._file = open(store.path(self.name), "xb")  # noqa: SIM115
            fcntl.flock(self._file, fcntl.LOCK_EX)
        else:
            store.write_note(self.name, str(time.time()))
            self._renewer.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def end(self, *, leave_trace: bool = False) -> None:
        """With `leave_trace`, the file stays as if its process had been killed."""
        self._ended.set()
        if self._file:
            self._file.close()
        else:
            self._renewer.join()
        if not leave_trace:
            self._store.remove_files([self.name])
        elif not self._file:
            self._store.write_note(self.name, "0")

    def _renew(self) -> None:
        while not self._ended.wait(_RENEW_SECONDS):
            # A store that is out of reach raises its client's own errors, and may be back for the next renewal.
            with suppress(Exception):
                self._store.write_note(self.name, str(time.time()))


def leases(store: Store, kind: str) -> dict[str, bool]:
    """Those whose name begins with `kind`, and whether each is alive."""
    found = {}
    for name in store.names(_FOLDER):
        with suppress(FileNotFoundError):
            if name.startswith(f"{_FOLDER}/{kind}"):
                found[name] = _is_locked(store.path(name)) if store.is_local else not _has_expired(store, name)
    return found


@contextmanager
def exclusive_lock(store: Store) -> Iterator[None]:
    """Held while files are deleted or rewritten, and for a moment by each job as it starts and as it publishes."""
    started, told = time.monotonic(), False
    while True:
        # Each announces itself before it looks, so of two that come together at least one sees the other.
        with Lease(store, "lock") as mine:
            others = {name: alive for name, alive in leases(store, "lock").items() if name != mine.name}
            if not any(others.values()):
                for name in others:
                    with suppress(FileNotFoundError):
                        if _has_expired(store, name):
                            store.remove(name)
                yield
                return
        waited = time.monotonic() - started
        if waited > _QUIET_SECONDS and not told:
            told = True
            say("Waiting for a takedown or gc of this dataset to end.")
        time.sleep(random.uniform(0, min(0.1 + waited, _QUIET_SECONDS)))


def epoch(store: Store) -> bytes:
    """Changes whenever something that a job has read or written may have been deleted or rewritten."""
    return "".join(_epoch_files(store)).encode()


@contextmanager
def new_epoch(store: Store) -> Iterator[None]:
    _change_epoch(store)
    yield
    _change_epoch(store)


def _epoch_files(store: Store) -> list[str]:
    return [name for name in store.names(_FOLDER) if name.startswith(_EPOCH)]


def _change_epoch(store: Store) -> None:
    earlier = _epoch_files(store)
    store.write(f"{_EPOCH}-{uuid.uuid4().hex}", b"")
    store.remove_files(earlier)


def _has_expired(store: Store, name: str) -> bool:
    renewed = os.path.getmtime(store.path(name)) if store.is_local else float(store.read(name))
    return time.time() > renewed + EXPIRY_SECONDS


def _is_locked(path: str) -> bool:
    with open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
