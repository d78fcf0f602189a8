"""Image files as upright sRGB pixels. The format is told from the bytes."""

import io
import re
import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageStat, PngImagePlugin, UnidentifiedImageError

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.images.blank import is_blank
from pairloom.curation.images.colour import srgb_transform, to_srgb
from pairloom.curation.images.deep_colour import float_tiff_size, hides_low_bits, read_deep

MAX_PIXELS = 80_000_000
MAX_JPEG_SIDE = 65_500
# Each scan of a progressive JPEG is a pass over all pixels, and may take only ten bytes. Encoders write a dozen.
MAX_JPEG_SCANS = 100
_SCAN = re.compile(rb"\xff\xda\0[\x08\x0a\x0c\x0e][\x01-\x04]")
# Pillow refuses a PNG with over 1 MB of packed metadata, which Photoshop's edit history often is.
PngImagePlugin.MAX_TEXT_CHUNK = 16 << 20
# Named, because some of Pillow's other readers start outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "ICO", "JPEG2000", "PPM")
_ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")
MAX_FRAMES = 100
# AVIF has the same container, and may give the same general brand first.
_HEVC_BRAND = re.compile(rb"(?s).{4}ftyp(?!avi[fs])(?:.{4}){0,12}?he[iv][cxms]")
# EXIF orientation: whether to swap the axes, then the direction of rows and of columns.
ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
UPRIGHT = (False, 1, 1)


class Decoded(NamedTuple):
    pixels: np.ndarray
    width: int
    """Of the original, upright; `pixels` may be smaller."""
    height: int
    box: tuple[float, float, float, float]
    """Left, top, width and height of the picture in `pixels`, whose last row and column may be partly padding."""


def decode(original: bytes) -> np.ndarray:
    """The picture at full size, as height x width x 3 bytes. Raises RowFailure."""
    return decode_reduced(original, 0).pixels


def decode_reduced(original: bytes, short_side: int) -> Decoded:
    """Like `decode`, but a large JPEG may come out as small as `short_side`, which is much quicker."""
    size, reduction = None, 1
    try:
        with warnings.catch_warnings(action="ignore"), _opened(original) as image:
            size = image.size
            _check_size(size)
            if image.format in ("JPEG", "MPO"):
                reduction = next((n for n in (8, 4, 2) if 0 < n * short_side <= min(size)), 1)
                pixels, (width, height) = _jpeg_pixels(original, image, reduction), size
                swap, rows, columns = _orientation(image)
            else:
                # Loading turns a TIFF upright and removes its tag, so it comes before the tag is read.
                image.load()
                swap, rows, columns = _orientation(image)
                pixels = _pixels(original, image)
                height, width, _ = pixels.shape
            width, height = (height, width) if swap else (width, height)
    except (RowFailure, MemoryError):
        raise
    except UnidentifiedImageError:
        if any(accepts and accepts(original[:16]) for _, accepts in map(Image.OPEN.__getitem__, FORMATS)):
            raise RowFailure("corrupt_image", "its header is damaged") from None
        raise RowFailure("not_an_image", f"starts with {original[:16]!r}" if original else "empty") from None
    except Image.DecompressionBombError as error:
        raise RowFailure("too_many_pixels", str(error)) from None
    except Exception as error:  # Decoders meet damage with errors of many types.
        cut = any(word in str(error).lower() for word in ("truncated", "premature end"))
        raise RowFailure("truncated_image" if cut else "corrupt_image", str(error), size=size) from None
    upright = (pixels.swapaxes(0, 1) if swap else pixels)[::rows, ::columns]
    left = upright.shape[1] - width / reduction if columns < 0 else 0
    top = upright.shape[0] - height / reduction if rows < 0 else 0
    return Decoded(np.ascontiguousarray(upright), width, height, (left, top, width / reduction, height / reduction))


def _opened(original: bytes) -> Image.Image:
    if _HEVC_BRAND.match(original):
        from pi_heif import HeifImageFile

        # It turns the picture upright itself, and resets the EXIF tag.
        return HeifImageFile(io.BytesIO(original))
    try:
        return Image.open(io.BytesIO(original), formats=FORMATS)
    except UnidentifiedImageError:
        if not (size := float_tiff_size(original)):
            raise
    _check_size(size)
    return read_deep(original, has_profile=False)


def _check_size(size: tuple[int, int]) -> None:
    if size[0] * size[1] > MAX_PIXELS or max(size) > MAX_JPEG_SIDE:
        raise RowFailure("too_many_pixels", f"{size[0]} x {size[1]}", size=size)


def _pixels(original: bytes, image: Image.Image) -> np.ndarray:
    profile = image.info.get("icc_profile")
    if hides_low_bits(original, image):
        return to_srgb(read_deep(original, has_profile=bool(profile), as_read=image), profile)
    pixels = to_srgb(image, profile)
    return _clearest_frame(image, pixels) if image.format in _ANIMATED and is_blank(pixels) else pixels


def _clearest_frame(image: Image.Image, first: np.ndarray) -> np.ndarray:
    """For an animation that starts blank. It may fade in, so the next frame that shows anything will not do."""
    size, best, best_contrast = image.size, first, 0.0
    # The animation may end here, or be damaged: the frames before that are whole.
    with suppress(EOFError, OSError, SyntaxError, ValueError):
        for frame in range(1, min(MAX_FRAMES, 2 * MAX_PIXELS // (image.width * image.height))):
            image.seek(frame)
            if image.size != size:
                break
            pixels = to_srgb(image, image.info.get("icc_profile"))
            contrast = 0 if is_blank(pixels) else max(ImageStat.Stat(Image.fromarray(pixels)).stddev)
            # Of frames that are about as clear, the earliest wins.
            if contrast > 1.1 * best_contrast:
                best, best_contrast = pixels, contrast
    return best


def _jpeg_pixels(original: bytes, image: Image.Image, reduction: int) -> np.ndarray:
    if image.info.get("progressive") and len(_SCAN.findall(original)) > MAX_JPEG_SCANS:
        raise ValueError(f"it has over {MAX_JPEG_SCANS} scans")
    profile = image.info.get("icc_profile")
    width, height = (-(-side // reduction) for side in image.size)
    try:
        # Unlike Pillow, this reports data that ends early even when an end marker follows it.
        pixels = simplejpeg.decode_jpeg(
            original, "CMYK" if image.mode == "CMYK" else "RGB", min_width=width, min_height=height
        )
    except ValueError as error:
        if any(word in str(error).lower() for word in ("premature end", "bad huffman code", "instead of rst")):
            raise
        # Stray bytes between segments and rare chroma layouts leave the picture whole.
        pixels = None
    # CMYK was decoded only to be checked: Pillow knows which files store their inks inverted.
    if pixels is None or pixels.shape != (height, width, 3):
        image = Image.open(io.BytesIO(original), formats=["JPEG"])
        image.draft(None, (image.width // reduction, image.height // reduction))
        return to_srgb(image, profile)
    if srgb_transform(profile, image.mode):
        return to_srgb(Image.fromarray(pixels).convert(image.mode), profile)
    return pixels


def _orientation(image: Image.Image) -> tuple[bool, int, int]:
    try:
        return ORIENTATIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1), UPRIGHT)
    except Exception:  # Damaged metadata does not spoil the picture.
        return UPRIGHT
