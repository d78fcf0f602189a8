"""A torch model as a served network."""

from collections.abc import Callable

import torch

from pairloom.curation.models.devices import Device
from pairloom.curation.models.serving.model import Arrays, Network, RowTypes

Tensors = dict[str, torch.Tensor]
_LARGEST_BATCH = 512


class TorchNetwork(Network):
    """`forward` takes the inputs by name. If it reads no value back from a GPU, no call here makes that wait.

    `batch_size` is the most rows that the device should have at once.
    """

    def __init__(self, forward: Callable[..., Tensors], device: Device, batch_size: int) -> None:
        self._forward, self._device = forward, device.torch
        self._copies = torch.cuda.Stream() if device.kind == "cuda" else None
        if self._copies is not None:
            # Two batches are on the GPU at a time. Each has a power of two, which chunks fill evenly.
            batch_size = 1 << max(0, batch_size.bit_length() - 2)
        self.batch_size = min(batch_size, _LARGEST_BATCH)

    @torch.no_grad()
    def start(self, row_types: RowTypes, rows: int, fill: Callable[[Arrays], None]) -> Callable[[], Arrays]:
        # torch reuses pinned memory, but only once the copy from it has ended.
        inputs = {
            name: torch.empty((rows, *shape), dtype=getattr(torch, dtype), pin_memory=self._copies is not None)
            for name, (dtype, shape) in row_types.items()
        }
        fill(_as_arrays(inputs))
        if self._copies is None:
            outputs = self._forward(**inputs)
            return lambda: _as_arrays(outputs)
        with torch.cuda.stream(self._copies):
            inputs = {name: tensor.to(self._device, non_blocking=True) for name, tensor in inputs.items()}
        computing = torch.cuda.current_stream()
        computing.wait_stream(self._copies)
        for tensor in inputs.values():
            tensor.record_stream(computing)
        outputs = {name: tensor.to("cpu", non_blocking=True) for name, tensor in self._forward(**inputs).items()}
        # A blocking event lets its core decode, where another would spin.
        copied = torch.cuda.Event(blocking=True)
        copied.record()

        def finish() -> Arrays:
            copied.synchronize()
            return _as_arrays(outputs)

        return finish


def _as_arrays(tensors: Tensors) -> Arrays:
    return {name: tensor.numpy() for name, tensor in tensors.items()}
