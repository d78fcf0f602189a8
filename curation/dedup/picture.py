"""A stored image, decoded once for near-duplicate detection."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import simplejpeg

from pairloom.curation.dedup.pixels import resized
from pairloom.curation.dedup.style import Style, style_of

# Larger stored images are shrunk to about 512 x 512: enough to tell lines of text apart, and it bounds the cost.
MAX_PIXELS = 512 * 512
MIN_CONTENT_SIDE = 16
THUMBNAIL_SIDE = 64

# A margin may differ from its own colour by this many grey levels, which allows for JPEG ringing.
MARGIN_TOLERANCE = 10
MAX_BAR_SHARE = 0.3


@dataclass(frozen=True)
class Box:
    left: int
    top: int
    width: int
    height: int

    @property
    def area(self) -> int:
        return self.width * self.height

    def cut(self, pixels: np.ndarray) -> np.ndarray:
        return pixels[self.top : self.top + self.height, self.left : self.left + self.width]

    def from_unit_square(self) -> np.ndarray:
        """The 3 x 3 matrix that takes 0..1 coordinates in the box to the pixel coordinates OpenCV uses."""
        return np.array([[self.width, 0, self.left - 0.5], [0, self.height, self.top - 0.5], [0, 0, 1]])


class Picture:
    """Each view of the image is computed on first use, so a pair that is rejected early costs little."""

    def __init__(self, jpeg: bytes) -> None:
        self._jpeg = jpeg

    @cached_property
    def grey(self) -> np.ndarray:
        return self._decode("GRAY")

    @cached_property
    def rgb(self) -> np.ndarray:
        return self._decode("RGB")

    @property
    def frame(self) -> Box:
        return Box(0, 0, self.grey.shape[1], self.grey.shape[0])

    @cached_property
    def content(self) -> Box:
        """The frame without plain borders and caption bars."""
        top, height = _between_margins(self.grey)
        left, width = _between_margins(cv2.transpose(self.grey[top : top + height]))
        return Box(left, top, width, height)

    @cached_property
    def thumbnail(self) -> np.ndarray:
        """The content as a small grey square, which makes what is built on it blind to size and aspect."""
        return resized(self.content.cut(self.grey), THUMBNAIL_SIDE, THUMBNAIL_SIDE).astype(np.float32)

    @cached_property
    def style(self) -> Style:
        return style_of(self.grey)

    @property
    def has_plain_corners(self) -> bool:
        """As a tilt leaves them, filled with one colour."""
        return bool(np.ptp(self.grey[[0, 0, -1, -1], [0, -1, 0, -1]]) <= 3 * MARGIN_TOLERANCE)

    def _decode(self, colourspace: str) -> np.ndarray:
        pixels = simplejpeg.decode_jpeg(self._jpeg, colourspace, strict=False)
        height, width, channels = pixels.shape
        scale = (MAX_PIXELS / (width * height)) ** 0.5
        if scale < 1:
            return resized(pixels, max(1, round(width * scale)), max(1, round(height * scale)))
        return pixels[..., 0] if channels == 1 else pixels


def _between_margins(grey: np.ndarray) -> tuple[int, int]:
    """The first row and the number of rows that are left when both margins are removed."""
    start, end = _margin_rows(grey), _margin_rows(grey[::-1])
    rows = len(grey) - start - end
    return (start, rows) if rows >= MIN_CONTENT_SIDE else (0, len(grey))


def _margin_rows(grey: np.ndarray) -> int:
    colour = int(np.sort(grey[0])[grey.shape[1] // 2])

    def share_of_colour(rows: np.ndarray) -> np.ndarray:
        return ((rows >= colour - MARGIN_TOLERANCE) & (rows <= colour + MARGIN_TOLERANCE)).mean(axis=-1)

    if share_of_colour(grey[0]) < 0.97:
        return 0
    share = share_of_colour(grey)
    plain = share >= 0.97
    # A caption bar is rows of text on the margin's colour, closed by another plain row.
    within_bar = np.logical_and.accumulate(share >= 0.2)[: int(MAX_BAR_SHARE * len(grey)) + 1]
    return max(int(np.argmin(plain)), int(np.flatnonzero(plain[: len(within_bar)] & within_bar)[-1]) + 1)
