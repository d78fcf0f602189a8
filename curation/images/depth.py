"""Samples of 16 or 32 bits as 8 bits. Files seldom say which value is white, so that is told from the values."""

import numpy as np

FULL = 65535
TOP_OF_14_BITS = 16383
# A dark 16-bit photo also stays within 14 bits, but seldom comes this near to their top and then stops.
_NEAR_TOP_OF_14_BITS = TOP_OF_14_BITS * 5 // 6
# A PNG that stays under this is a black frame with a sensor's noise.
_NOISE = 64
# Floats up to this count from 0 to 1 and have highlights above that. Larger ones count like integers.
_MAX_HIGHLIGHT = 32


def to_eight_bits(values: np.ndarray, *, has_profile: bool, is_png: bool) -> np.ndarray:
    levels = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    peak = float(levels.max())
    if values.dtype.kind == "f" and peak < _MAX_HIGHLIGHT:
        black, white = _float_range(levels, peak)
    else:
        black, white = 0, white_of(values, peak, has_profile=has_profile, is_png=is_png)
    levels -= black
    levels *= 255 / (white - black)
    return np.rint(levels.clip(0, 255, out=levels), out=levels).astype(np.uint8)


def white_of(values: np.ndarray, peak: float, *, has_profile: bool, is_png: bool) -> float:
    """The top of the fewest bits that hold the values, unless they look like those of a dark 16-bit picture."""
    if peak > TOP_OF_14_BITS:
        return max(FULL, peak)
    if (is_png and peak < _NOISE) or (peak > 255 and _was_eight_bits(values)):
        return FULL
    if peak > 4095:
        # An editor that writes a colour profile uses all 16 bits.
        return TOP_OF_14_BITS if peak >= _NEAR_TOP_OF_14_BITS and not has_profile else FULL
    return next(top for top in (1, 255, 1023, 4095) if peak <= top)


def _was_eight_bits(values: np.ndarray) -> bool:
    """Programs widen 8 bits to 16 by multiplying by 257 or 256."""
    return values.dtype.kind != "f" and any(not (values % step).any() for step in (257, 256))


def _float_range(levels: np.ndarray, peak: float) -> tuple[float, float]:
    flat = levels.ravel()
    low, high = np.percentile(flat[:: len(flat) // 100_000 | 1], [1, 99]).tolist()
    # Values around 0 were normalised for a model. Those far below it mark pixels without data.
    if -4 * peak <= low < -peak / 4:
        return min(low, -1) if peak > 0.5 else low, max(high, 1) if peak > 0.5 else peak
    return 0, max(1, high)
