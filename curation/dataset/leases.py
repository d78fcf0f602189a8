"""How jobs that share a dataset know of each other, on local disk and on object stores.

A lease is a file. On local disk it is alive while its process holds a lock on it, and elsewhere while it is renewed.
"""

import fcntl
import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from pairloom.curation.progress import say
from pairloom.curation.storage import Store

_FOLDER = "leases"
_EPOCH = f"{_FOLDER}/epoch"
_RENEW_SECONDS, EXPIRY_SECONDS = 10, 60
_QUIET_SECONDS = 2


class Lease:
    def __init__(self, store: Store, kind: str) -> None:
        self.name, self._store = f"{_FOLDER}/{kind}-{uuid.uuid4().hex}", store
        self._ended = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)
        store.write_note(self.name, str(time.time()))
        self._file = open(store.path(self.name), "r+b") if store.is_local else None  # noqa: SIM115
        if self._file:
            fcntl.flock(self._file, fcntl.LOCK_EX)
        else:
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
        if leave_trace:
            self._store.write_note(self.name, "0")
        else:
            self._store.remove(self.name)

    def _renew(self) -> None:
        while not self._ended.wait(_RENEW_SECONDS):
            with suppress(OSError):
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
def alone(store: Store) -> Iterator[None]:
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
    return store.read(_EPOCH) if store.exists(_EPOCH) else b""


@contextmanager
def new_epoch(store: Store) -> Iterator[None]:
    store.write(_EPOCH, uuid.uuid4().hex.encode())
    yield
    store.write(_EPOCH, uuid.uuid4().hex.encode())


def _has_expired(store: Store, name: str) -> bool:
    return time.time() > float(store.read(name)) + EXPIRY_SECONDS


def _is_locked(path: str) -> bool:
    with open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
