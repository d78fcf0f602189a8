"""Turns a picture into 2,048-bit codes that edited copies largely share. Nothing here is trained or downloaded.

The content code treats each window of the thumbnail as a 15-bit word, the signs of its coefficients, and sums up how
often each word occurs. It does not say where, so a crop or a tilt keeps much of it.
"""

import hashlib
from functools import cache, reduce

import numpy as np

from pairloom.curation.dedup.picture import Picture
from pairloom.curation.dedup.pixels import evened_detail, resized
from pairloom.curation.dedup.style import Style
from pairloom.curation.dedup.windows import ORIENTATIONS, Orientation, WindowGrid, lean_of

# Stored codes are comparable only with codes of the same name: change it with anything that changes a code.
DESCRIPTOR = "hermite-words-2"
CODE_BITS = 2048
CODE_BYTES = CODE_BITS // 8

LAYOUT_SIDE = 16


def describe(picture: Picture) -> list[bytes]:
    """A photograph has a content code and a sketch a layout code. A graphic may copy either, and has both."""
    content = [] if picture.style is Style.SKETCH else [_content_coder().code(picture)]
    layout = [] if picture.style is Style.PHOTO else [layout_code(picture.rgb)]
    return [code.tobytes() for code in content + layout]


def fixed_random_bytes(purpose: str, rows: int, columns: int) -> np.ndarray:
    """Unlike NumPy's generators, a hash is promised to give the same stream in every release."""
    stream = hashlib.shake_128(f"{DESCRIPTOR}/{purpose}".encode()).digest(rows * columns)
    return np.frombuffer(stream, np.uint8).reshape(rows, columns)


class _ContentCoder:
    def __init__(self) -> None:
        self._grid = grid = _weighted_grid(0)[0]
        word_bits = len(grid.orders)
        self._place_values = (2 ** np.arange(word_bits)).astype(np.float32)
        bits = ((np.arange(2**word_bits)[:, None] >> np.arange(word_bits)) & 1).astype(np.float32)
        reorientations = [grid.reorientation(orientation) for orientation in ORIENTATIONS]
        reoriented = [((2 * bits - 1) @ matrix.T > 0) @ self._place_values for matrix in reorientations]
        _, self._class_of_word, self._class_sizes = np.unique(
            np.min(reoriented, axis=0), return_inverse=True, return_counts=True
        )
        self._hadamard = [_hadamard(word_bits // 2), _hadamard(word_bits - word_bits // 2)]
        self._kept_terms = self._informative_terms(bits)

    def code(self, picture: Picture) -> np.ndarray:
        grid, window_weights = _weighted_grid(lean_of(picture.content))
        coefficients = grid.coefficients(_evened(picture.thumbnail))
        words = (self._place_values @ (coefficients > 0).astype(np.float32)).astype(np.intp)
        # Signs in a plain area are noise, while one strong edge must not outvote the rest.
        contrast = np.sqrt(np.einsum("cw,cw->w", coefficients, coefficients))
        weights = window_weights * contrast / (contrast + contrast.mean() + 1e-3)
        counts = np.bincount(self._class_of_word[words], weights, len(self._class_sizes))
        histogram = np.sqrt(counts / self._class_sizes).astype(np.float32)[self._class_of_word]
        left, right = self._hadamard
        spectrum = left @ histogram.reshape(len(left), len(right)) @ right
        return np.packbits(spectrum.ravel()[self._kept_terms] > 0)

    def _informative_terms(self, bits: np.ndarray) -> np.ndarray:
        """Which terms of the histogram's Walsh spectrum to keep. A term is the mean product of a subset of the signs.

        Terms of few signs survive edits best. Those of 1, 2 and 4 are left out, as they say little or lean the same
        way in all photographs; the rest centre on zero, so their signs need no fitted mean or whitening.
        """
        orders, terms = np.array(self._grid.orders), np.arange(len(bits))
        transposed = bits @ self._grid.reorientation(Orientation(False, False, transpose=True)).T @ self._place_values
        survives_mirroring = ((bits @ orders) % 2 == 0).all(axis=1)
        signs = bits.sum(axis=1)
        usable = survives_mirroring & (terms <= transposed) & ((signs == 3) | (signs >= 5))
        # The most robust come first, because the index scans only the start of a code.
        by_robustness = np.lexsort((bits @ orders.sum(axis=1), signs))
        return by_robustness[usable[by_robustness]][:CODE_BITS]


@cache
def _content_coder() -> _ContentCoder:
    return _ContentCoder()


def _evened(thumbnail: np.ndarray) -> np.ndarray:
    """Lifts faint detail, so that lettering laid over a soft picture does not decide every word."""
    return thumbnail / 8 + evened_detail(thumbnail, sigma=5, window=13)


@cache
def _weighted_grid(lean: int) -> tuple[WindowGrid, np.ndarray]:
    grid = WindowGrid(lean, smallest=0.035, sizes=8, stretch=2, spacing=0.4, order=4)
    # Crops keep the middle and captions cover the rim. Large windows are few, so each counts for more.
    closeness_to_middle = np.exp(-9.5 * ((grid.centres - 0.5) ** 2).sum(axis=1))
    return grid, (closeness_to_middle * grid.sigmas.prod(axis=1)).astype(np.float32)


def _hadamard(bits: int) -> np.ndarray:
    return reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * bits)


def layout_code(rgb: np.ndarray) -> np.ndarray:
    """Where each colour is. The content code ignores both, so it cannot find one drawing among many like it."""
    colours = resized(np.ascontiguousarray(rgb), LAYOUT_SIDE, LAYOUT_SIDE).reshape(-1, 3).astype(np.float32)
    background = np.median(colours, axis=0)
    features = (colours - background + 0.05 * (background - 128)).ravel()
    return np.packbits(_layout_projection() @ features > 0)


@cache
def _layout_projection() -> np.ndarray:
    return fixed_random_bytes("layout", CODE_BITS, 3 * LAYOUT_SIDE**2).astype(np.float32) - 127.5
