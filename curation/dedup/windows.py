"""Describes thousands of overlapping windows of a thumbnail, at many widths and heights, with a few matrix products.

A window is described by its coefficients on the two-dimensional Hermite functions: smooth, orthogonal, and separable.
Mirroring or turning the image only negates and swaps these coefficients, so all eight orientations come for free.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.polynomial.hermite import hermvander

from pairloom.curation.dedup.picture import THUMBNAIL_SIDE
from pairloom.curation.dedup.pixels import smoothed

SIZE_STEP = 2**0.25


@dataclass(frozen=True)
class Orientation:
    """Mirror left-right and top-bottom as asked, then swap the axes if asked."""

    mirror_x: bool
    mirror_y: bool
    transpose: bool

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        pixels = pixels[:: -1 if self.mirror_y else 1, :: -1 if self.mirror_x else 1]
        return pixels.T if self.transpose else pixels

    def on_unit_square(self) -> np.ndarray:
        x = [-1, 0, 1] if self.mirror_x else [1, 0, 0]
        y = [0, -1, 1] if self.mirror_y else [0, 1, 0]
        return np.array([y, x, [0, 0, 1]] if self.transpose else [x, y, [0, 0, 1]], dtype=float)


ORIENTATIONS = [Orientation(x, y, transpose) for transpose, y, x in product([False, True], repeat=3)]


class WindowGrid:
    """Windows whose sides take `sizes` values from `smallest` up; lengths are shares of the thumbnail's side.

    A window's width and height are at most `stretch` sizes apart, and neighbours are `spacing` of their size apart.
    """

    def __init__(self, *, smallest: float, sizes: int, stretch: int, spacing: float, order: int) -> None:
        self.orders = [(y, x) for y in range(order + 1) for x in range(order + 1 - y)]
        sigmas = smallest * SIZE_STEP ** np.arange(sizes)
        centres = [_centres(sigma, spacing) for sigma in sigmas]
        starts = np.cumsum([0, *map(len, centres)])
        centre, sigma = np.concatenate(centres), np.repeat(sigmas, np.diff(starts))
        self._functions = _hermite_functions(centre, sigma, order)
        self._blocks = [
            (
                slice(starts[size], starts[size + 1]),
                slice(starts[max(size - stretch, 0)], starts[min(size + stretch + 1, sizes)]),
            )
            for size in range(sizes)
        ]
        row, column = np.concatenate([np.mgrid[block].reshape(2, -1) for block in self._blocks], axis=1)
        self.centres = np.stack([centre[column], centre[row]], axis=1)
        self.sigmas = np.stack([sigma[column], sigma[row]], axis=1)
        self._columns = np.ascontiguousarray(self._functions.transpose(0, 2, 1))
        self._y_order, self._x_order = np.array(self.orders).T

    def coefficients(self, thumbnail: np.ndarray) -> np.ndarray:
        """One row for each of `orders`, one column for each window."""
        filtered_down = (self._functions @ (thumbnail - smoothed(thumbnail, 2)))[self._y_order]
        across = self._columns[self._x_order]
        blocks = [filtered_down[:, rows] @ across[:, :, columns] for rows, columns in self._blocks]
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


def _hermite_functions(centres: np.ndarray, sigmas: np.ndarray, order: int) -> np.ndarray:
    """Shaped (order + 1, window positions, pixels), each of unit length."""
    offset = ((np.arange(THUMBNAIL_SIDE) + 0.5) / THUMBNAIL_SIDE - centres[:, None]) / sigmas[:, None]
    # The far tails are cut off: as denormal numbers they would slow the matrix products many times over.
    envelope = np.where(np.abs(offset) < 6, np.exp(-(offset**2) / 2), 0)
    functions = np.moveaxis(hermvander(offset, order), -1, 0) * envelope
    return np.ascontiguousarray(functions / np.linalg.norm(functions, axis=2, keepdims=True), dtype=np.float32)
