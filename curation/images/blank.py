"""Whether a picture shows anything."""

import numpy as np

# Compression noise on a flat colour stays within this many levels.
BLANK_RANGE = 4


def is_blank(pixels: np.ndarray) -> bool:
    """Judged by the extremes, since one thin line hardly moves a variance. A few pixels settle most photos."""
    height, width, _ = pixels.shape
    few = pixels[:: height // 4 + 1, :: width // 4 + 1]
    # One axis at a time: over both at once, NumPy takes three bytes a step.
    return all((part.max(0).max(0) - part.min(0).min(0)).max() <= BLANK_RANGE for part in (few, pixels))
