"""An input image as it is stored: upright, sRGB, shrunk, and encoded again without metadata."""

from typing import NamedTuple

import cv2
import numpy as np
import simplejpeg

from pairloom.curation.images.decode import Decoded, decode_reduced
from pairloom.curation.images.settings import ImageSettings

# Compression noise on a flat colour stays within this many levels.
BLANK_RANGE = 4


class StoredImage(NamedTuple):
    jpeg: bytes
    width: int
    """Of the original, upright."""
    height: int
    blank: bool
    ocr: str | None


def prepare(original: bytes, settings: ImageSettings) -> StoredImage:
    """Raises RowFailure if the file is not a whole image."""
    image = decode_reduced(original, settings.short_side)
    jpeg = simplejpeg.encode_jpeg(shrink(image, settings.short_side), settings.quality, colorsubsampling="420")
    return StoredImage(jpeg, image.width, image.height, is_blank(image.pixels), None)


def shrink(image: Decoded, short_side: int) -> np.ndarray:
    scale = short_side / min(image.width, image.height)
    if not 0 < scale < 1:
        return image.pixels
    size = round(image.width * scale), round(image.height * scale)
    return cv2.resize(image.pixels, size, interpolation=cv2.INTER_AREA)


def is_blank(pixels: np.ndarray) -> bool:
    """Judged by the extremes, since one thin line hardly moves a variance. A few pixels settle most photos."""
    return all(np.ptp(part, axis=(0, 1)).max() <= BLANK_RANGE for part in (pixels[::64, ::64], pixels))
