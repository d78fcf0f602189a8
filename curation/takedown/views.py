"""Crops and tilts of a photograph that is about to go, since a later copy cannot be aligned with it."""

from collections.abc import Iterator

import cv2
import numpy as np
import simplejpeg

from pairloom.curation.dedup.picture import Picture

_DEGREES = (-5, 5)
# Each crop shows half of the picture. Its place is a share of the room that it has to move.
_CROP_SIDE = 0.72
_CROP_PLACES = ((0.1, 0.1), (0.1, 0.9), (0.9, 0.1), (0.9, 0.9), (0.5, 0.5))


def views_of(picture: Picture) -> Iterator[Picture]:
    pixels = picture.content.cut(picture.rgb)
    height, width, _ = pixels.shape
    for degrees in _DEGREES:
        tilt = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
        yield _picture(cv2.warpAffine(pixels, tilt, (width, height), borderMode=cv2.BORDER_REFLECT))
    rows, columns = round(_CROP_SIDE * height), round(_CROP_SIDE * width)
    for down, across in _CROP_PLACES:
        yield _picture(pixels[int(down * (height - rows)) :, int(across * (width - columns)) :][:rows, :columns])


def _picture(pixels: np.ndarray) -> Picture:
    return Picture(simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality=90))
