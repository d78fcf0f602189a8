"""Joins the workers' requests into batches, and keeps an accelerator busy with them."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

from pairloom.curation.models.serving.model import Arrays, Network, joined
from pairloom.curation.models.serving.wire import ModelRequest, SharedMemory

# One is computed while the next is copied.
_BATCHES_ON_DEVICE = 2
# After this, a batch that is not full goes before other models' full ones.
_PATIENCE_SECONDS = 0.25


@dataclass
class PendingRequest:
    request: ModelRequest
    memory: SharedMemory
    answer: Callable[[Arrays | Exception], None]
    arrived: float = field(default_factory=time.monotonic)
    taken: int = 0
    outputs: list[Arrays] = field(default_factory=list)


class _Piece(NamedTuple):
    """Those of a request's rows that are in one batch."""

    pending: PendingRequest
    first: int
    place: slice


class Batcher:
    """Every batch of a model has the same shape, so that a row's result does not depend on what arrived with it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queues: dict[tuple[Network, str], deque[PendingRequest]] = {}
        self._on_device = 0
        self._started: SimpleQueue[tuple[list[_Piece], Callable[[], Arrays]]] = SimpleQueue()
        for step in (self._start_batch, self._finish_batch):
            threading.Thread(target=_repeat, args=[step], daemon=True).start()

    def add(self, network: Network, pending: PendingRequest) -> None:
        with self._changed:
            self._queues.setdefault((network, repr(pending.request.row_types)), deque()).append(pending)
            self._changed.notify()

    def _start_batch(self) -> None:
        with self._changed:
            while not (key := self._next_queue()):
                self._changed.wait()
            network, pieces = key[0], _take(self._queues[key], key[0].batch_size)
            if not self._queues[key]:
                del self._queues[key]
            self._on_device += 1
        try:
            finish = network.start(pieces[0].pending.request.row_types, network.batch_size, partial(_fill, pieces))
        except Exception as error:
            finish = partial(_raise, error)
        self._started.put((pieces, finish))

    def _next_queue(self) -> tuple[Network, str] | None:
        """A busy device can wait for a batch to fill. An idle one takes what there is."""
        if self._on_device >= _BATCHES_ON_DEVICE:
            return None
        keys, now = sorted(self._queues, key=lambda key: self._queues[key][0].arrived), time.monotonic()
        for key in keys:
            queue = self._queues[key]
            is_full = sum(pending.request.rows - pending.taken for pending in queue) >= key[0].batch_size
            if is_full or (len(keys) > 1 and now - queue[0].arrived > _PATIENCE_SECONDS):
                return key
        return keys[0] if keys and not self._on_device else None

    def _finish_batch(self) -> None:
        pieces, finish = self._started.get()
        try:
            outputs = finish()
            for pending, first, place in pieces:
                pending.outputs.append({name: array[place] for name, array in outputs.items()})
                if first + place.stop - place.start == pending.request.rows:
                    pending.answer(joined(pending.outputs))
        except Exception as error:
            for piece in pieces:
                piece.pending.answer(error)
        with self._changed:
            self._on_device -= 1
            self._changed.notify()


def _take(queue: deque[PendingRequest], batch_size: int) -> list[_Piece]:
    pieces, filled = [], 0
    while queue and filled < batch_size:
        pending = queue[0]
        rows = min(pending.request.rows - pending.taken, batch_size - filled)
        pieces.append(_Piece(pending, pending.taken, slice(filled, filled + rows)))
        pending.taken, filled = pending.taken + rows, filled + rows
        if pending.taken == pending.request.rows:
            queue.popleft()
    return pieces


def _fill(pieces: list[_Piece], room: Arrays) -> None:
    for pending, first, place in pieces:
        pending.memory.read(pending.request, first, {name: array[place] for name, array in room.items()})
    for array in room.values():
        # Padding must be valid input too.
        array[pieces[-1].place.stop :] = array[0].copy()


def _repeat(step: Callable[[], None]) -> None:
    while True:
        step()


def _raise(error: Exception) -> Arrays:
    raise error
