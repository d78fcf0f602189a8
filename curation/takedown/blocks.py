"""A check of a graphic block by block, because another word changes one place and compression changes all a little.

A block of 256 pixels is kept as the signs of 32 fixed random sums of its detail. Turned back into an image, they show
only which blocks had any.
"""

from functools import cache

import numpy as np

from pairloom.curation.dedup.descriptor import fixed_random_bytes
from pairloom.curation.dedup.pixels import resized, smoothed

_BLOCKS, _BLOCK_SIDE, _BITS = 12, 16, 32
# Detail of less than this many grey levels, such as noise on plain paper, hardly moves a sign.
_FLOOR = 2.0
# Blur and tone edits change how strong all detail is.
_GAINS = (1.0, 0.5, 2.0)
# Errors are shares of a block's sums that have the wrong sign: 0 for the same detail, and about 0.5 for other detail.
_MAX_ERROR, _ERROR_PER_NOISE, _MAX_NOISE = 0.03, 8, 0.03


def block_signs(grey: np.ndarray) -> bytes:
    return np.packbits(_sums(grey) + _offsets() > 0).tobytes()


def blocks_agree(signs: bytes, grey: np.ndarray) -> bool:
    """Whether no block differs by much more than most do."""
    stored, sums = np.unpackbits(np.frombuffer(signs, np.uint8)).reshape(-1, _BITS), _sums(grey)
    errors = min((_errors(stored, gain * sums + _offsets()) for gain in _GAINS), key=np.sum)
    return bool(errors.max() <= _MAX_ERROR + _ERROR_PER_NOISE * min(np.quantile(errors, 0.88), _MAX_NOISE))


def _errors(signs: np.ndarray, sums: np.ndarray) -> np.ndarray:
    return (np.abs(sums) * ((sums > 0) != signs)).sum(axis=1) / np.abs(sums).sum(axis=1)


def _sums(grey: np.ndarray) -> np.ndarray:
    square = resized(np.ascontiguousarray(grey), _BLOCKS * _BLOCK_SIDE, _BLOCKS * _BLOCK_SIDE).astype(np.float32)
    detail = (smoothed(square, 1.1) - smoothed(square, 2.5)).reshape(_BLOCKS, _BLOCK_SIDE, _BLOCKS, _BLOCK_SIDE)
    return detail.swapaxes(1, 2).reshape(_BLOCKS**2, -1) @ _projection()


@cache
def _projection() -> np.ndarray:
    weights = fixed_random_bytes("blocks", _BLOCK_SIDE**2, _BITS).astype(np.float32) - 127.5
    return weights / weights.std()


def _offsets() -> np.ndarray:
    return _FLOOR * _BLOCK_SIDE * np.linspace(-1.7, 1.7, _BITS)
