"""Describes thousands of overlapping windows of a thumbnail, at many widths and heights, with a few matrix products.

A window is described by its coefficients on the two-dimensional Hermite functions: smooth, orthogonal, and separable.
Mirroring or turning the image only negates and swaps these coefficients, so all eight orientations come for free.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.polynomial.hermite import hermvander

from pairloom.curation.dedup.picture import THUMBNAIL_SIDE, Box
from pairloom.curation.dedup.pixels import smoothed

SIZE_STEP = 2**0.25
LEAN_STEP = 2**0.125
MAX_LEAN = 8


@dataclass(frozen=True)
class Orientation:
    """Mirror left-right and top-bottom as asked, then swap the axes if asked."""

    mirror_x: bool
    mirror_y: bool
    transpose: bool

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        pixels = pixels[:: -1 if self.mirror_y else 1, :: -1 if self.mirror_x else 1]
        return pixels.swapaxes(0, 1) if self.transpose else pixels

    def on_unit_square(self) -> np.ndarray:
        x = [-1, 0, 1] if self.mirror_x else [1, 0, 0]
        y = [0, -1, 1] if self.mirror_y else [0, 1, 0]
        return np.array([y, x, [0, 0, 1]] if self.transpose else [x, y, [0, 0, 1]], dtype=float)


ORIENTATIONS = [Orientation(x, y, transpose) for transpose, y, x in product([False, True], repeat=3)]


def lean_of(content: Box) -> int:
    """How much narrower the windows of a wide picture are made, in steps.

    Windows that are square in the picture would suit every crop, and those square in the thumbnail every stretch.
    """
    return max(-MAX_LEAN, min(MAX_LEAN, round(0.8 * math.log(content.width / content.height, LEAN_STEP))))


class _Axis:
    """The positions and sizes that windows take along one axis, smallest first."""

    def __init__(self, sigmas: np.ndarray, spacing: float, order: int) -> None:
        centres = [_centres(sigma, spacing) for sigma in sigmas]
        self._starts = np.cumsum([0, *map(len, centres)])
        self.centres, self.sigmas = np.concatenate(centres), np.repeat(sigmas, np.diff(self._starts))
        self.functions = hermite_functions(self.centres, self.sigmas, order)

    def around(self, size: int, steps: int) -> slice:
        return slice(self._starts[max(size - steps, 0)], self._starts[min(size + steps + 1, len(self._starts) - 1)])


class WindowGrid:
    """Windows whose sides take `sizes` values from `smallest` up; lengths are shares of the thumbnail's side.

    A window's width and height are at most `stretch` sizes apart, and neighbours are `spacing` of their size apart.
    """

    def __init__(self, lean: int = 0, *, smallest: float, sizes: int, stretch: int, spacing: float, order: int) -> None:
        self.orders = [(y, x) for y in range(order + 1) for x in range(order + 1 - y)]
        sigmas, narrowing = smallest * SIZE_STEP ** np.arange(sizes), LEAN_STEP ** (lean / 2)
        across, down = _Axis(sigmas / narrowing, spacing, order), _Axis(sigmas * narrowing, spacing, order)
        blocks = [(down.around(size, 0), across.around(size, stretch)) for size in range(sizes)]
        row, column = np.concatenate([np.mgrid[block].reshape(2, -1) for block in blocks], axis=1)
        self.centres = np.stack([across.centres[column], down.centres[row]], axis=1)
        self.sigmas = np.stack([across.sigmas[column], down.sigmas[row]], axis=1)

        self._down = down.functions
        self._y_order, x_order = np.array(self.orders).T
        self._blocks = [
            (rows, np.ascontiguousarray(across.functions[x_order, columns].transpose(0, 2, 1)))
            for rows, columns in blocks
        ]

    def coefficients(self, thumbnail: np.ndarray) -> np.ndarray:
        """One row for each of `orders`, one column for each window."""
        filtered_down = (self._down @ (thumbnail - smoothed(thumbnail, 2)))[self._y_order]
        blocks = [filtered_down[:, rows] @ across for rows, across in self._blocks]
        return np.concatenate([block.reshape(len(self.orders), -1) for block in blocks], axis=1)

    def reorientation(self, orientation: Orientation) -> np.ndarray:
        """The matrix that turns a window's coefficients into those of the same window in the reoriented image."""
        matrix = np.zeros((len(self.orders), len(self.orders)), np.float32)
        for source, (y, x) in enumerate(self.orders):
            target = self.orders.index((x, y) if orientation.transpose else (y, x))
            matrix[target, source] = (-1) ** (x * orientation.mirror_x + y * orientation.mirror_y)
        return matrix


def _centres(sigma: float, spacing: float) -> np.ndarray:
    # Symmetric about the middle, so that a mirrored image has the same windows.
    count = int((1 - 3 * sigma) / (spacing * sigma)) + 1
    return 0.5 + (np.arange(count) - (count - 1) / 2) * spacing * sigma


def hermite_functions(centres: np.ndarray, sigmas: np.ndarray, order: int) -> np.ndarray:
    """Shaped (order + 1, window positions, pixels), each of unit length."""
    offset = ((np.arange(THUMBNAIL_SIDE) + 0.5) / THUMBNAIL_SIDE - centres[:, None]) / sigmas[:, None]
    # The far tails are cut off: as denormal numbers they would slow the matrix products many times over.
    envelope = np.where(np.abs(offset) < 6, np.exp(-(offset**2) / 2), 0)
    functions = np.moveaxis(hermvander(offset, order), -1, 0) * envelope
    return np.ascontiguousarray(functions / np.linalg.norm(functions, axis=2, keepdims=True), dtype=np.float32)
