"""Copies of what training has learned, made beside the step.

Weights and the optimizer's state change only when the optimizer steps. So they are copied to the host during the next
forward and backward pass, and only that optimizer step has to wait for the copy.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist

from pairloom.curation.models.devices import Device, xla_shards
from pairloom.trainer.distributed.parallel import is_sharded
from pairloom.trainer.distributed.ranks import Group, own_rank, rank_count
from pairloom.trainer.model.student import Tensors
from pairloom.trainer.runs.chunks import Chunk, empty_file


def own_chunks(tensors: Tensors, ranks: int) -> list[Chunk]:
    """This rank's shards, and its share of the tensors that all hold whole, which the first `ranks` divide."""
    own, loads = [], [0] * ranks
    for name in sorted(tensors):
        shape, (shards, is_whole) = tuple(tensors[name].shape), _local(tensors[name])
        for chunk in (chunk for offsets, values in shards for chunk in Chunk(name, shape, offsets, values).cut()):
            owner = own_rank()
            if is_whole:
                owner = loads.index(min(loads)) if shape else 0
                loads[owner] += chunk.values.nbytes
            if owner == own_rank() and (is_whole or chunk.values.numel()):
                own.append(chunk)
    return own


@torch.no_grad()
def _local(tensor: Any) -> tuple[list[tuple[tuple[int, ...], torch.Tensor]], bool]:
    """The offsets and values of what this rank holds of a tensor, and whether every rank holds all of it."""
    origin = (0,) * tensor.dim()
    if is_sharded(tensor):
        # FSDP deals out the rows as `torch.chunk` does.
        return [((own_rank() * -(-len(tensor) // rank_count()), *origin[1:]), tensor.to_local().detach())], False
    if tensor.device.type == "xla":
        # The next step may reuse XLA's buffers, so these are on the host already.
        shards = xla_shards(tensor)
        return ([(origin, tensor.detach().cpu())], True) if shards is None else (shards, False)
    return [(origin, tensor.detach())], True


def staged_chunks(parts: Mapping[str, Tensors], device: Device) -> Callable[[], dict[str, list[Chunk]]]:
    """Returns what makes this rank's copies for a checkpoint, on any thread."""
    live, beside = {part: own_chunks(tensors, rank_count()) for part, tensors in parts.items()}, device.beside_step()

    def copied(chunk: Chunk) -> Chunk:
        host = torch.empty(chunk.values.shape, dtype=chunk.values.dtype, pin_memory=chunk.values.is_cuda)
        return chunk._replace(values=host.copy_(chunk.values, non_blocking=True))

    def copy() -> dict[str, list[Chunk]]:
        with beside:
            return {part: list(map(copied, chunks)) for part, chunks in live.items()}

    return copy


class Gathering:
    """Brings tensors together on the first rank, as one safetensors file. Every rank must make each call."""

    def __init__(self, tensors: Tensors, device: Device) -> None:
        self._live, self._beside, self._pinned = own_chunks(tensors, 1), device.beside_step(), device.kind == "cuda"
        self._wholes = {name: _meta(tensor) for name, tensor in tensors.items()}
        self.tensors: Tensors = {}
        """Inside the file, on the first rank, once it is complete."""

    def copy(self) -> None:
        with self._beside:
            if own_rank() == 0:
                self._file, self.tensors = empty_file(self._wholes, self._pinned)
                targets = [self.tensors[chunk.name][chunk.place] for chunk in self._live]
            else:
                self._file, targets = _message(self._live, self._pinned)
            for target, chunk in zip(targets, self._live, strict=True):
                target.copy_(chunk.values, non_blocking=True)

    def complete(self, group: Group) -> torch.Tensor:
        """After `copy`. Returns the file's bytes on the first rank, and none on the others."""
        announced: list[Any] = [[]] * rank_count()
        if group:
            own = [chunk._replace(values=_meta(chunk.values)) for chunk in self._live]
            dist.gather_object(own, None if own_rank() else announced, group=group)
        if own_rank():
            if self._live:
                dist.send(self._file, 0, group)
            return self._file.new_empty(0)
        for rank, chunks in enumerate(announced):
            if rank and chunks:
                message, arrived = _message(chunks, pinned=False)
                dist.recv(message, rank, group)
                for chunk, values in zip(chunks, arrived, strict=True):
                    self.tensors[chunk.name][chunk.place].copy_(values)
        return self._file


def on_first_rank(tensors: Tensors, device: Device, group: Group) -> Tensors:
    """Whole and on the host. The other ranks get none."""
    gathering = Gathering(tensors, device)
    gathering.copy()
    gathering.complete(group)
    return gathering.tensors


def _message(chunks: Sequence[Chunk], pinned: bool) -> tuple[torch.Tensor, list[torch.Tensor]]:
    content, inside = empty_file({str(number): chunk.values for number, chunk in enumerate(chunks)}, pinned)
    return content, [inside[str(number)] for number in range(len(chunks))]


def _meta(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
