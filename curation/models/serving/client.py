"""A worker's side: it keeps requests in flight while it decodes the next."""

import os
import socket
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from multiprocessing.connection import wait
from typing import NamedTuple

from pairloom.curation.core import tally
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.models.serving import wire
from pairloom.curation.models.serving.address import CPU, Address
from pairloom.curation.models.serving.model import Arrays, Model, joined, row_count, row_types_of

ATTEMPTS = 3
SILENCE_SECONDS = 1800.0
"""Enough for a large model to load from a slow disk."""
_REQUESTS_IN_BATCH = 4
# Four batches: one worker alone can then keep two accelerators busy.
_MOST_REQUESTS, _MOST_BYTES = 16, 96 << 20


def outputs_of[Tag](
    model: Model, device: str, groups: Iterable[tuple[Tag, Sequence[bytes]]]
) -> Iterator[tuple[Tag, Arrays]]:
    """The model's outputs for each group of items that is not empty, in order. It reads ahead in `groups`.

    No model is loaded until there is an item. Any number of threads and processes may call this.
    """
    client, idle = None, _idle_clients[model, device]
    waiting: deque[tuple[Tag, list[int]]] = deque()
    try:
        for tag, items in groups:
            if items:
                client = client or _taken_from(idle) or _Client(model, device)
                waiting.append((tag, client.submit(items)))
                while waiting and client.has_answered(waiting[0][1]):
                    yield waiting[0][0], client.collect(waiting.popleft()[1])
        if client:
            for tag, numbers in waiting:
                yield tag, client.collect(numbers)
            # Its connections keep the model loaded for the next task.
            client.losses.clear()
            idle.append(client)
    except BaseException:
        if client:
            client.close()
        raise


def outputs(model: Model, device: str, items: Sequence[bytes]) -> Arrays:
    [(_, arrays)] = outputs_of(model, device, [(None, items)])
    return arrays


def disconnect() -> None:
    """Lets the servers go before this process ends."""
    while _idle_clients:
        for client in _idle_clients.popitem()[1]:
            client.close()


class _Sent(NamedTuple):
    request: wire.ModelRequest
    size: int
    address: Address


class _Client:
    def __init__(self, model: Model, device: str) -> None:
        self.losses = Counter[Address]()
        self._model, self._memory, self._numbers = model, wire.SharedMemory(), count()
        self._sent: dict[int, _Sent] = {}
        self._answers: dict[int, Arrays] = {}
        self._batch_size = 0
        self._servers: dict[Address, socket.socket] = {}
        accelerators = model.accelerators(device)
        self._on_cpu = not accelerators
        for accelerator in accelerators or [CPU]:
            self._connect(Address.of(accelerator))
        self._turns = deque(self._servers)
        # Workers start with different accelerators.
        self._turns.rotate(os.getpid())

    def submit(self, items: Sequence[bytes]) -> list[int]:
        while not self._batch_size:
            self._receive(block=True)
        tally.add(model_requests=1, accelerators=0 if self._on_cpu else len(self._servers))
        size = self._batch_size if self._on_cpu else max(1, self._batch_size // _REQUESTS_IN_BATCH)
        # The CPU's server decodes too, so that workers need no model library and no tokenizer of their own.
        prepare = wire.packed if self._on_cpu else self._model.prepare
        return [self._send(prepare(items[start : start + size])) for start in range(0, len(items), size)]

    def has_answered(self, numbers: list[int]) -> bool:
        return all(number in self._answers for number in numbers)

    def collect(self, numbers: list[int]) -> Arrays:
        while not self.has_answered(numbers):
            self._receive(block=True)
        return joined([self._answers.pop(number) for number in numbers])

    def close(self) -> None:
        for server in self._servers.values():
            server.close()

    def _send(self, inputs: Arrays) -> int:
        while self._receive(block=self._is_full()):
            pass
        size = sum(array.nbytes for array in inputs.values())
        request = wire.ModelRequest(
            next(self._numbers), self._free_offset(size), row_count(inputs), row_types_of(inputs)
        )
        self._memory.write(request.offset, inputs)
        self._turns.rotate()
        address = min(self._turns, key=[sent.address for sent in self._sent.values()].count)
        self._sent[request.number] = _Sent(request, size, address)
        wire.send(self._servers[address], request._asdict())
        return request.number

    def _is_full(self) -> bool:
        sizes = [sent.size for sent in self._sent.values()]
        return len(sizes) >= (2 if self._on_cpu else _MOST_REQUESTS) or sum(sizes) >= _MOST_BYTES

    def _free_offset(self, size: int) -> int:
        offset = 0
        for start, length in sorted((sent.request.offset, sent.size) for sent in self._sent.values()):
            if start - offset >= size:
                break
            offset = start + length
        return offset

    def _receive(self, block: bool) -> bool:
        """Whether anything has happened."""
        ready = wait(list(self._servers.values()), SILENCE_SECONDS if block else 0)
        if block and not ready:
            address = next((sent.address for sent in self._sent.values()), self._turns[0])
            raise PairloomError(f"{_named(address)} has not answered for {SILENCE_SECONDS:.0f} s")
        for address in [address for address, server in self._servers.items() if server in ready]:
            try:
                header, arrays = wire.receive(self._servers[address])
            except OSError:
                self._replace(address)
                continue
            if "error" in header:
                raise PairloomError(header["error"])
            if "batch_size" in header:
                self._batch_size = header["batch_size"]
            else:
                self._answers[self._sent.pop(header["number"]).request.number] = arrays
        return bool(ready)

    def _connect(self, address: Address) -> None:
        self._servers[address] = server = address.connect()
        server.settimeout(SILENCE_SECONDS)
        wire.greet(server, self._memory, self._model.as_json())

    def _replace(self, address: Address) -> None:
        """The inputs are still in the shared memory."""
        self._servers[address].close()
        self.losses[address] += 1
        if self.losses[address] >= ATTEMPTS:
            raise PairloomError(
                f"{_named(address)} ended {ATTEMPTS} times, perhaps for lack of memory{_last_words(address)}"
            )
        self._connect(address)
        for sent in self._sent.values():
            if sent.address == address:
                wire.send(self._servers[address], sent.request._asdict())


_idle_clients: defaultdict[tuple[Model, str], list[_Client]] = defaultdict(list)


def _taken_from(idle: list[_Client]) -> _Client | None:
    with suppress(IndexError):
        return idle.pop()
    return None


def _named(address: Address) -> str:
    device = "the CPU" if address.accelerator == CPU else f"GPU {address.accelerator}"
    return f"the model server for {device} on {socket.gethostname()}"


def _last_words(address: Address) -> str:
    with suppress(OSError, IndexError):
        return f"; {address.log} ends with: {address.log.read_text(errors='replace').strip().splitlines()[-1]}"
    return ""
