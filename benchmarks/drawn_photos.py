"""Generated pictures with the statistics of photographs, for when more are needed than any folder holds."""

import cv2
import numpy as np
from PIL import Image


def drawn_photo(seed: int, width: int = 320, height: int = 240) -> Image.Image:
    """Overlapping discs of many sizes, under uneven light and grain."""
    random = np.random.default_rng(seed)
    canvas = np.full((height, width, 3), 128, np.uint8)
    radii = np.sort(0.02 * width / np.sqrt(random.uniform(0.002, 1, 250)))[::-1]
    colours = random.uniform(40, 215, (250, 1)) + random.normal(0, 22, (250, 3))
    for radius, colour, (x, y) in zip(radii, colours, random.random((250, 2)), strict=True):
        cv2.circle(canvas, (int(x * width), int(y * height)), int(radius), colour.tolist(), -1, cv2.LINE_AA)
    light = sum(
        cv2.resize(random.standard_normal((cells, cells), np.float32), (width, height), interpolation=cv2.INTER_CUBIC)
        * gain
        for cells, gain in ((5, 16), (20, 8), (80, 4))
    )
    return Image.fromarray(np.clip(canvas + np.asarray(light)[..., None], 0, 255).astype(np.uint8))
