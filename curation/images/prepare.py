"""An input image as it is stored: upright, sRGB, shrunk, and encoded again without metadata."""

from typing import NamedTuple

import numpy as np
import simplejpeg
from cykooz_resizer import CropBox, FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer

from pairloom.curation.images.blank import is_blank
from pairloom.curation.images.decode import Decoded, decode, decode_reduced
from pairloom.curation.images.ocr import read_text
from pairloom.curation.images.settings import ImageSettings

# Once a block this large has been freed, glibc keeps smaller ones for reuse. Otherwise each image's buffers go back
# to the kernel and are faulted in again, which takes a fifth of the time.
np.empty(30 << 20, np.uint8)


class StoredImage(NamedTuple):
    jpeg: bytes
    width: int
    """Of the original, upright."""
    height: int
    blank: bool
    ocr: str | None
    """None if it was not read."""


def prepare(original: bytes, settings: ImageSettings) -> StoredImage:
    """Raises RowFailure if the file is not a whole image."""
    image = decode_reduced(original, settings.short_side)
    jpeg = simplejpeg.encode_jpeg(shrink(image, settings.short_side), settings.quality, colorsubsampling="420")
    blank = is_blank(image.pixels)
    # Small print does not survive shrinking, so OCR starts from the original.
    ocr = read_text(decode(original)) if settings.ocr and not blank else None
    return StoredImage(jpeg, image.width, image.height, blank, ocr)


def shrink(image: Decoded, short_side: int) -> np.ndarray:
    scale = short_side / min(image.width, image.height)
    if not 0 < scale < 1:
        return image.pixels
    rows, columns, _ = image.pixels.shape
    source = ImageData(columns, rows, PixelType.U8x3, image.pixels.tobytes())
    target = ImageData(round(image.width * scale), round(image.height * scale), PixelType.U8x3)
    options = ResizeOptions(ResizeAlg.convolution(FilterType.catmull_rom), crop_box=CropBox(*image.box))
    Resizer().resize(source, target, options)
    return np.frombuffer(target.get_buffer(), np.uint8).reshape(target.height, target.width, 3)
