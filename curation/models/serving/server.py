"""The process that holds the models of one accelerator, or of the CPU. It ends when its workers have gone."""

import ctypes
import gc
import multiprocessing
import os
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple, Protocol
from weakref import WeakValueDictionary

from pairloom.curation.models.serving import wire
from pairloom.curation.models.serving.address import CPU, Address
from pairloom.curation.models.serving.batching import Batcher, PendingRequest
from pairloom.curation.models.serving.model import Arrays, Model, Network, empty_arrays

_POLL_SECONDS = 0.05
_GREETING_SECONDS = 60


class _Attendant(Protocol):
    """The thread or process that serves one connection."""

    def is_alive(self) -> bool: ...


class _Session(NamedTuple):
    worker: socket.socket
    memory: wire.SharedMemory
    model: Model
    network: Network

    def answer(self, number: int, outcome: Arrays | Exception) -> None:
        if isinstance(outcome, Exception):
            wire.send_failure(self.worker, outcome)
        else:
            wire.send(self.worker, {"number": number}, outcome)


class _Networks:
    """Each is loaded once, and kept while a session has it."""

    def __init__(self, device: str) -> None:
        self._device, self._loading = device, threading.Lock()
        self._loaded: WeakValueDictionary[Model, Network] = WeakValueDictionary()

    def welcome(self, worker: socket.socket) -> _Session | None:
        try:
            worker.settimeout(_GREETING_SECONDS)
            memory, named = wire.greeting(worker)
            worker.settimeout(None)
            with self._loading:
                model = Model.from_json(named)
                network = self._loaded[model] = self._loaded.get(model) or model.load(self._device)
        except Exception as error:
            wire.send_failure(worker, error)
            return None
        wire.send(worker, {"batch_size": network.batch_size})
        return _Session(worker, memory, model, network)


class _AcceleratorServer:
    def __init__(self) -> None:
        self._networks, self._batcher = _Networks("cuda"), Batcher()

    def attend(self, worker: socket.socket) -> _Attendant:
        return _thread(partial(self._take_requests, worker))

    def _take_requests(self, worker: socket.socket) -> None:
        with worker:
            if not (session := self._networks.welcome(worker)):
                return
            # A thread of its own sends them, so that a worker that is busy decoding holds up no other.
            answers: SimpleQueue[tuple[int, Arrays | Exception] | None] = SimpleQueue()

            def send_answers() -> None:
                while answer := answers.get():
                    session.answer(*answer)

            def answer(number: int, outcome: Arrays | Exception) -> None:
                answers.put((number, outcome))

            sender = _thread(send_answers)
            for request in wire.requests_from(worker):
                self._batcher.add(
                    session.network, PendingRequest(request, session.memory, partial(answer, request.number))
                )
            answers.put(None)
            sender.join()


class _Fork(NamedTuple):
    process: multiprocessing.process.BaseProcess
    network: Network

    def is_alive(self) -> bool:
        return self.process.is_alive()


class _CpuServer:
    """Loads a model once and forks for each worker. oneDNN's packed weights cannot be mapped from a file."""

    def __init__(self, listener: socket.socket) -> None:
        self._networks, self._listener = _Networks("cpu"), listener

    def attend(self, worker: socket.socket) -> _Attendant | None:
        with worker:
            # The collector would search the libraries' million objects again and again, and write to their pages.
            gc.disable()
            session = self._networks.welcome(worker)
            gc.freeze()
            gc.enable()
            if not session:
                return None
            if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
                trim(0)
            process = multiprocessing.get_context("fork").Process(target=self._compute, args=[session])
            process.start()
            return _Fork(process, session.network)

    def _compute(self, session: _Session) -> None:
        self._listener.close()
        requests: SimpleQueue[wire.ModelRequest] = SimpleQueue()

        def listen() -> None:
            for request in wire.requests_from(session.worker):
                requests.put(request)
            os._exit(0)

        _thread(listen)
        while request := requests.get():
            try:
                session.memory.read(request, 0, items := empty_arrays(request.row_types, request.rows))
                session.answer(request.number, session.network.run(session.model.prepare(wire.unpacked(items))))
            except Exception as error:
                session.answer(request.number, error)


def _thread(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def _die(failure: threading.ExceptHookArgs) -> None:
    """Workers notice that a server has ended, but would wait for one that has lost a thread."""
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def _serve(listener: socket.socket, address: Address) -> None:
    threading.excepthook = _die
    server = _CpuServer(listener) if address.accelerator == CPU else _AcceleratorServer()
    attendants: list[_Attendant | None] = []
    while attendants or not address.give_up(listener):
        if wait([listener], _POLL_SECONDS):
            attendants.append(server.attend(listener.accept()[0]))
        attendants = [attendant for attendant in attendants if attendant and attendant.is_alive()]


if __name__ == "__main__":
    try:
        _serve(socket.socket(fileno=int(sys.argv[1])), Address(Path(sys.argv[2]), *sys.argv[3:]))
    except Exception:
        traceback.print_exc()
    # Taking torch apart would keep the accelerator's memory for another second.
    os._exit(0)
