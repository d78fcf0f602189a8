"""The colour behind a picture with transparent parts: white, unless the picture would be lost on it."""

import numpy as np
from PIL import Image

_SAMPLE_SIDE = 256
# With less, what is clear is a picture's round corners and not the ground around a logo.
_MIN_CLEAR_SHARE = 0.05
# A colour whose weakest channel reaches the first is hard to see on white, and at the second it is lost there.
# One whose strongest channel stays under the third is lost on black.
_LIGHT, _WHITE, _DARK = 200, 240, 48


def background_for(image: Image.Image, alpha: Image.Image) -> str:
    """A part that is enclosed by darker ones shows on white. So the outline decides, and not the area alone."""
    if alpha.getextrema()[0] == 255 or not (box := alpha.getbbox()):
        return "white"
    opacity, colours = (_sample(part, box) for part in (alpha, image))
    (red, green, blue), opacities = map(np.asarray, colours.convert("RGB").split()), np.asarray(opacity)
    weakest, strongest = np.minimum.reduce([red, green, blue]), np.maximum.reduce([red, green, blue])
    solid = opacities > opacities.max() // 2
    if not solid.any() or solid.mean() > 1 - _MIN_CLEAR_SHARE:
        return "white"
    if (weakest[solid] >= _LIGHT).mean() > 0.995:
        return "black"
    around = np.pad(solid, 1, mode="edge")
    outline = solid & ~(around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:])
    # White letters beside a coloured sign. A white card with print on it has a white outline and nothing else.
    if (weakest[solid] >= _WHITE).mean() < 0.2 or not 0.4 <= (weakest[outline] >= _WHITE).mean() <= 0.98:
        return "white"
    # A photo that was cut out has every shade, and is meant for a white page.
    if ((weakest[solid] >= _LIGHT) & (weakest[solid] < _WHITE)).mean() > 0.15:
        return "white"
    return "grey" if (strongest[outline] < _DARK).mean() > 0.05 else "black"


def _sample(image: Image.Image, box: tuple[int, int, int, int]) -> Image.Image:
    """Some pixels of the box and of a margin around it."""
    left, top, right, bottom = box
    margin = max(2, (right - left) // 32, (bottom - top) // 32)
    left, top = max(0, left - margin), max(0, top - margin)
    right, bottom = min(image.width, right + margin), min(image.height, bottom + margin)
    size = min(right - left, _SAMPLE_SIDE), min(bottom - top, _SAMPLE_SIDE)
    return image.resize(size, Image.Resampling.NEAREST, (left, top, right, bottom))
