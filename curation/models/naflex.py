"""NaFlex inputs: an image keeps its aspect, is cut into at most `length` patches, and is padded to that many."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

# The same search as in Transformers' processor, so that an exported model is given the same grids.
_SCALES, _TOLERANCE = (1e-6, 100.0), 1e-5
_GRID = np.dtype(">u2")


@dataclass(frozen=True, kw_only=True)
class NaFlex:
    patch_size: int
    length: int

    def shape_for(self, height: int, width: int) -> tuple[int, int]:
        rows, columns = _largest_grid(height, width, self.patch_size, self.length)
        return rows * self.patch_size, columns * self.patch_size

    def packed(self, picture: np.ndarray) -> np.ndarray:
        """uint8 of shape (length + 1, values in a patch): the patches in row order, padding, and the grid's shape.

        With the grid inside it, a batch is one array of a static shape, which caches and devices take like any other.
        """
        side = self.patch_size
        rows, columns = picture.shape[0] // side, picture.shape[1] // side
        packed = np.zeros((self.length + 1, side * side * 3), np.uint8)
        patches = picture.reshape(rows, side, columns, side * 3).swapaxes(1, 2)
        packed[:-1][: rows * columns] = patches.reshape(rows * columns, -1)
        packed[-1, :4] = np.array([rows, columns], _GRID).view(np.uint8)
        return packed

    def unpacked(self, packed: np.ndarray) -> np.ndarray:
        side, (rows, columns) = self.patch_size, packed[-1, :4].view(_GRID).tolist()
        patches = packed[: rows * columns].reshape(rows, columns, side, side * 3)
        return patches.swapaxes(1, 2).reshape(rows * side, columns * side, 3)


@lru_cache(4096)
def _largest_grid(height: int, width: int, patch_size: int, length: int) -> tuple[int, int]:
    def grid(scale: float) -> tuple[int, int]:
        return math.ceil(height * scale / patch_size), math.ceil(width * scale / patch_size)

    fitting, too_large = _SCALES
    while too_large - fitting >= _TOLERANCE:
        middle = (fitting + too_large) / 2
        fitting, too_large = (middle, too_large) if math.prod(grid(middle)) <= length else (fitting, middle)
    return grid(fitting)
