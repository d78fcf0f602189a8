"""Any of Pillow's pixel formats as 8-bit sRGB, with a background behind what is transparent."""

import io
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from pairloom.curation.images.background import background_for
from pairloom.curation.images.depth import to_eight_bits

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

GREY_MODES = ("1", "L", "LA", "La")
DEEP_GREY_MODES = ("I", "I;16", "I;16B", "I;16L", "I;16N", "F")


def to_srgb(image: Image.Image, profile: bytes | None) -> np.ndarray:
    if image.mode in DEEP_GREY_MODES:
        image = _eight_bit_grey(image, profile)
    mode = "L" if image.mode in GREY_MODES else "CMYK" if image.mode == "CMYK" else "RGB"
    alpha = None
    if image.has_transparency_data:
        image = _in_mode(image, "RGBA")
        alpha = image.getchannel("A")
    if transform := srgb_transform(profile, mode):
        image = transform.apply(_in_mode(image, mode))
    if alpha is not None:
        image, foreground = Image.new("RGB", image.size, background_for(image, alpha)), image
        image.paste(foreground, mask=alpha)
    return np.array(_in_mode(image, "RGB"))


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    """`convert` copies an image that is in that mode already, and the largest take 320 MB."""
    return image if image.mode == mode else image.convert(mode)


@lru_cache(maxsize=32)
def srgb_transform(profile: bytes | None, mode: str) -> "ImageCmsTransform | None":
    """None if there is no profile, if it is sRGB, or if it is unusable: browsers show all three as sRGB."""
    if not profile:
        return None
    from PIL import ImageCms

    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except (ImageCms.PyCMSError, OSError):
        return None
    # sRGB goes by many names, so it is recognised by its effect.
    probe = Image.fromarray(np.stack(np.meshgrid(*[np.arange(0, 256, 17, dtype=np.uint8)] * 3), -1).reshape(64, 64, 3))
    probe = probe.convert(mode)
    change = np.asarray(transform.apply(probe), np.int16) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 2 else None


def _eight_bit_grey(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns most deep images white."""
    values = np.asarray(image)
    grey = Image.fromarray(to_eight_bits(values, has_profile=bool(profile), is_png=image.format == "PNG"))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey
