"""How another process asks a run's trainers for a checkpoint: by a file in the run, which every host can reach."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum

from pairloom.curation.core.store import Store

RAY_FOLDER = "ray"
_LISTENING = f"{RAY_FOLDER}/listening"
_LOOK_SECONDS, _ANSWER_SECONDS = 1, 15


class CheckpointRequest(IntEnum):
    """Of those that reach the ranks, the highest holds."""

    NONE = 0
    SAVE = 1
    STOP = 2
    """After saving."""

    @property
    def file(self) -> str:
        return f"{RAY_FOLDER}/requests/{self.name.lower()}"


def is_listening(store: Store) -> bool:
    """Before the first step nobody is, and there is nothing to save."""
    with suppress(OSError):
        return store.exists(_LISTENING)
    return False


def ask(store: Store, request: CheckpointRequest, give_up: Callable[[], bool]) -> bool:
    """Whether a trainer has taken the request up."""
    deadline = time.monotonic() + _ANSWER_SECONDS
    with suppress(OSError):
        store.write_note(request.file, "")
        while store.exists(request.file):
            if give_up() or time.monotonic() > deadline:
                return False
            time.sleep(0.1)
        return True
    return False


class Listener:
    """The first rank's. From the first step on, it looks for requests on a thread of its own."""

    def __init__(self, store: Store, is_warned: Callable[[], bool]) -> None:
        """`is_warned` is true once each time that a machine is about to be taken away."""
        self._store, self._is_warned = store, is_warned
        self._heard: deque[CheckpointRequest] = deque()
        self._thread, self._closed = threading.Thread(target=self._listen, daemon=True), threading.Event()

    def __call__(self) -> CheckpointRequest:
        if not self._thread.ident:
            self._thread.start()
        return max((self._heard.popleft() for _ in range(len(self._heard))), default=CheckpointRequest.NONE)

    def close(self) -> None:
        self._closed.set()

    def _listen(self) -> None:
        is_announced = False
        while not self._closed.is_set():
            # What is out of reach now is asked again.
            with suppress(Exception):
                if not is_announced:
                    self._store.write_note(_LISTENING, "")
                    is_announced = True
                waiting = self._store.names(f"{RAY_FOLDER}/requests")
                for request in (request for request in CheckpointRequest if request.file in waiting):
                    self._heard.append(request)
                    self._store.remove_files([request.file])
            with suppress(Exception):
                if self._is_warned():
                    self._heard.append(CheckpointRequest.SAVE)
            self._closed.wait(_LOOK_SECONDS)
