"""Colour of more than 8 bits, which Pillow cuts to the high byte or cannot open. OpenCV reads it whole."""

import io

import numpy as np
from PIL import Image, TiffImagePlugin

from pairloom.curation.images.depth import FULL, TOP_OF_14_BITS, to_eight_bits, white_of

_PNG_BIT_DEPTH_AT = 24
_FLOAT_SAMPLES = 3
_MAX_CHANNELS = 4


def hides_low_bits(original: bytes, image: Image.Image) -> bool:
    """Whether Pillow has read a 16-bit colour image whose values all fit into 14 bits."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        is_deep = 16 in image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, ())
    else:
        is_deep = image.format == "PNG" and original[_PNG_BIT_DEPTH_AT] == 16
    return is_deep and np.array(image.getextrema())[:3].max() <= TOP_OF_14_BITS >> 8


def float_tiff_size(original: bytes) -> tuple[int, int] | None:
    """From the header. None for any other kind of file."""
    if original[:4] not in (b"II*\0", b"MM\0*") or len(original) < 8:
        return None
    tags, file = TiffImagePlugin.ImageFileDirectory_v2(original[:8]), io.BytesIO(original)
    file.seek(tags.next)
    tags.load(file)
    if _FLOAT_SAMPLES not in tags.get(TiffImagePlugin.SAMPLEFORMAT, ()):
        return None
    if tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1) > _MAX_CHANNELS:
        return None
    return tags[TiffImagePlugin.IMAGEWIDTH], tags[TiffImagePlugin.IMAGELENGTH]


def read_deep(original: bytes, *, has_profile: bool, as_read: Image.Image | None = None) -> Image.Image:
    """An 8-bit image. It is `as_read`, which Pillow made, if the file does use the range of 16 bits."""
    import cv2

    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    values = cv2.imdecode(np.frombuffer(original, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        if as_read is None:
            raise ValueError("its floating-point samples cannot be read")
        return as_read
    values, is_png = np.atleast_3d(values), original.startswith(b"\x89PNG")
    colour = values[..., 2::-1] if values.shape[2] >= 3 else values[..., 0]
    if as_read and white_of(colour, float(colour.max()), has_profile=has_profile, is_png=is_png) == FULL:
        return as_read
    image = Image.fromarray(to_eight_bits(colour, has_profile=has_profile, is_png=is_png))
    if values.shape[2] == _MAX_CHANNELS and (opaque := np.nanmax(values[..., 3])) > 0:
        # Opacity may count to the colours' top, or to that of 16 bits.
        image.putalpha(Image.fromarray(np.rint(np.nan_to_num(values[..., 3] / opaque).clip(0) * 255).astype(np.uint8)))
    return image
