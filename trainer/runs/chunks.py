"""A rank's part of a tensor, and the safetensors files that hold such parts.

The library's own `save` keeps other threads waiting while it copies, which would stop the step. So the header is
written here, and the values are left where they are.
"""

import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch

DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
FILE_BYTES = 128 << 20
"""A rank that loads a part of a tensor holds the whole file, to check it."""


class Chunk(NamedTuple):
    name: str
    shape: tuple[int, ...]
    """That of the whole tensor."""
    offsets: tuple[int, ...]
    values: torch.Tensor

    @property
    def place(self) -> tuple[slice, ...]:
        return tuple(slice(start, start + size) for start, size in zip(self.offsets, self.values.shape, strict=True))

    def cut(self) -> Iterator["Chunk"]:
        """Into rows that fit in a file."""
        if self.values.nbytes <= FILE_BYTES or not self.shape:
            yield self
            return
        rows = max(1, FILE_BYTES * len(self.values) // self.values.nbytes)
        for start in range(0, len(self.values), rows):
            offsets = (self.offsets[0] + start, *self.offsets[1:])
            yield self._replace(offsets=offsets, values=self.values[start : start + rows])


def file_pieces(tensors: Mapping[str, torch.Tensor]) -> Iterator[bytes | memoryview]:
    """What a safetensors file of these tensors, which are on the host, is made of."""
    header, spans = _laid_out(tensors)
    yield header
    for name in spans:
        if tensors[name].numel():
            yield tensors[name].reshape(-1).view(torch.uint8).numpy().data


def empty_file(like: Mapping[str, torch.Tensor], pinned: bool) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    """The bytes of a safetensors file, and the tensors inside them, which are yet to be filled."""
    header, spans = _laid_out(like)
    content = torch.empty(
        len(header) + sum(each.nbytes for each in like.values()), dtype=torch.uint8, pin_memory=pinned
    )
    content.numpy()[: len(header)] = np.frombuffer(header, np.uint8)
    values = content[len(header) :]
    return content, {name: values[span].view(like[name].dtype).view(like[name].shape) for name, span in spans.items()}


def _laid_out(tensors: Mapping[str, torch.Tensor]) -> tuple[bytes, dict[str, slice]]:
    entries, spans, end = {}, {}, 0
    # The widest values first, so that each tensor is aligned.
    for name in sorted(tensors, key=lambda name: (-tensors[name].element_size(), name)):
        tensor, start, end = tensors[name], end, end + tensors[name].nbytes
        entries[name] = {"dtype": DTYPE_NAMES[tensor.dtype], "shape": list(tensor.shape), "data_offsets": [start, end]}
        spans[name] = slice(start, end)
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text, spans
