"""Models that need no library, and that say where and in what batch each row was computed."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.models.embedders import ImageEmbedder, TextEmbedder
from pairloom.curation.models.serving.model import Model, Network, empty_arrays

CRASHES, FAILS, CRASHES_ONCE, STOPS = -1, -2, -3, -4


@dataclass(frozen=True)
class Doubler(Model):
    """Takes numbers. `notes` is a folder that gets a file for each load."""

    notes: str
    count: int = 0
    """Of accelerators."""
    batch_size: int = 8
    seconds: float = 0

    def accelerators(self, device):
        return [f"stand-in-{number}" for number in range(self.count)]

    def prepare(self, items):
        numbers = np.array([int(item) for item in items])
        return {"wide": np.tile(numbers[:, None, None], (1, 3, 5)), "preparer": np.full(len(items), os.getpid(), "i4")}

    def load(self, device):
        if self.batch_size < 1:
            raise PairloomError("these weights are damaged")
        Path(self.notes, f"loaded {os.environ['CUDA_VISIBLE_DEVICES']} {os.getpid()} {time.time_ns()}").touch()
        return _Doubling(self)


class _Doubling(Network):
    def __init__(self, model):
        self.batch_size, self._model, self._batches = model.batch_size, model, 0

    def start(self, row_types, rows, fill):
        fill(inputs := empty_arrays(row_types, rows))
        numbers, crashed = inputs["wide"][:, 2, 4], Path(self._model.notes, "crashed")
        if CRASHES in numbers or (CRASHES_ONCE in numbers and not crashed.exists()):
            crashed.touch()
            print("out of luck", flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        if FAILS in numbers:
            raise ValueError("a bad number")
        self._batches += 1
        about = {"process": os.getpid(), "batch": self._batches, "rows": rows}

        def finish():
            time.sleep(3 if STOPS in numbers else self._model.seconds)
            return {"doubled": 2 * numbers, "preparer": inputs["preparer"]} | {
                name: np.full(rows, value) for name, value in about.items()
            }

        return finish


class _AsOnAnAccelerator:
    """Real weights take an accelerator's way through the server, but are computed on the CPU."""

    def accelerators(self, device):
        return ["stand-in"]

    def load(self, device):
        network = super().load("cpu")
        network.batch_size = 12
        return network


class JoinedImages(_AsOnAnAccelerator, ImageEmbedder):
    pass


class JoinedTexts(_AsOnAnAccelerator, TextEmbedder):
    pass
