"""What a model must offer to be served."""

import ctypes
import json
import os
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

import numpy as np

Arrays = dict[str, np.ndarray]
"""By name. Each has one row for each item."""
RowTypes = dict[str, tuple[str, tuple[int, ...]]]
"""The type and the shape of one row of each array."""


class Network(ABC):
    """A model that is loaded on a device."""

    batch_size: int

    @abstractmethod
    def start(self, row_types: RowTypes, rows: int, fill: Callable[[Arrays], None]) -> Callable[[], Arrays]:
        """Makes room for a batch, has `fill` write it, and sets the device going. The result waits for the outputs."""

    def run(self, inputs: Arrays) -> Arrays:
        def fill(room: Arrays) -> None:
            for name, array in inputs.items():
                room[name][:] = array

        return self.start(row_types_of(inputs), row_count(inputs), fill)()


@dataclass(frozen=True)
class Model(ABC):
    """Its fields are JSON values that say which model it is, so that the server can make an equal one."""

    @abstractmethod
    def prepare(self, items: Sequence[bytes]) -> Arrays:
        """The cores' part of the work, such as decoding."""

    @abstractmethod
    def load(self, device: str) -> Network:
        """On `cpu` or `cuda`. On a CPU, whatever it loads and caches is shared by all workers."""

    def accelerators(self, device: str) -> list[str]:
        """For a `device` setting, the GPUs to use, as CUDA_VISIBLE_DEVICES names them. Never a TPU."""
        if device == "cpu" or (device == "auto" and not _has_gpu_driver()):
            return []
        import torch

        from pairloom.curation.models.devices import available_kind

        if device == "cuda":
            available_kind(device)
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return [name.strip() for name in visible.split(",")][:count] if visible else list(map(str, range(count)))

    def as_json(self) -> str:
        return json.dumps([f"{type(self).__module__}:{type(self).__qualname__}", asdict(self)])

    @staticmethod
    def from_json(text: str) -> "Model":
        name, fields = json.loads(text)
        if not (isinstance(kind := pkgutil.resolve_name(name), type) and issubclass(kind, Model)):
            raise TypeError(f"{name} is not a model")
        return kind(**{field: tuple(value) if isinstance(value, list) else value for field, value in fields.items()})


def row_types_of(arrays: Arrays) -> RowTypes:
    return {name: (array.dtype.name, array.shape[1:]) for name, array in arrays.items()}


def row_count(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))


def empty_arrays(row_types: RowTypes, rows: int) -> Arrays:
    return {name: np.empty((rows, *shape), dtype) for name, (dtype, shape) in row_types.items()}


def joined(pieces: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def _has_gpu_driver() -> bool:
    """NVIDIA's or AMD's. Without one, a worker need not import torch to ask."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return os.path.exists("/dev/kfd")
    return True
