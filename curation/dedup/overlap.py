"""Brings the shared part of two aligned pictures to one grid, one tone and one sharpness."""

from functools import cached_property

import cv2
import numpy as np

from pairloom.curation.dedup.picture import Box, Picture
from pairloom.curation.dedup.pixels import eroded, rescaling, resized, smoothed, warped
from pairloom.curation.dedup.style import Style

COLOUR_SHRINK = 3
COLOUR_PIXELS = 128 * 128
BASE_BLUR = 0.8
EXTRA_BLURS = (0.5, 0.8, 1.1, 1.5, 2.0, 2.6, 3.3)


class Overlap:
    """The grid is the first picture's frame, at the coarser of the two resolutions. Pairs are (first, second)."""

    def __init__(self, first: Picture, second: Picture, to_second: np.ndarray, *, max_pixels: float = np.inf) -> None:
        self._pictures = first, second
        # In a drawing, colour alone may outline a small shape.
        self._fine_colour = max(first.style, second.style) is not Style.PHOTO
        frame = first.frame
        scale = np.minimum(np.linalg.norm(to_second[:2, :2], axis=0), min(1, (max_pixels / frame.area) ** 0.5))
        scale[scale > 0.95] = 1
        self.size = max(8, round(frame.width * scale[0])), max(8, round(frame.height * scale[1]))
        to_first = rescaling(frame.width / self.size[0], frame.height / self.size[1])
        self._to_pictures = to_first, to_second @ to_first

        contents = self._inside(0, first.content), self._inside(1, second.content)
        # Filters and resampling smear a few pixels of whatever lies outside, so each mask is shrunk.
        self.in_frames = eroded(self._inside(1, second.frame), 5)
        self.in_contents = eroded(contents[0] & contents[1], 7)
        self.in_margins = eroded(self.in_frames & ~contents[0] & ~contents[1], 5)

    @cached_property
    def shares(self) -> tuple[float, float]:
        """How much of each picture's content lies in the other's."""
        corners = [self._corners(side, picture.content) for side, picture in enumerate(self._pictures)]
        shared, _ = cv2.intersectConvexConvex(*corners)
        first, second = (min(1.0, shared / cv2.contourArea(polygon)) for polygon in corners)
        return first, second

    @cached_property
    def grey(self) -> tuple[np.ndarray, np.ndarray]:
        first, second = self._pictures
        return resized(first.grey, *self.size), warped(second.grey, self._to_pictures[1], *self.size)

    @cached_property
    def colours(self) -> tuple[np.ndarray, np.ndarray]:
        """YCrCb, on a coarser grid: JPEG keeps colour at half resolution, and roughly."""
        scale = (
            min(1, (COLOUR_PIXELS / (self.size[0] * self.size[1])) ** 0.5) if self._fine_colour else 1 / COLOUR_SHRINK
        )
        size = max(2, round(self.size[0] * scale)), max(2, round(self.size[1] * scale))
        to_grid = rescaling(self.size[0] / size[0], self.size[1] / size[1])
        first, second = (
            smoothed(
                cv2.cvtColor(warped(picture.rgb, matrix @ to_grid, *size), cv2.COLOR_RGB2YCrCb).astype(np.float32), 1
            )
            for picture, matrix in zip(self._pictures, self._to_pictures, strict=True)
        )
        return first, second

    def chroma_gap(self) -> np.ndarray:
        """First less second, as complex numbers."""
        gap = cv2.resize(np.ascontiguousarray((self.colours[0] - self.colours[1])[..., 1:]), self.size)
        return gap.view(np.complex64)[..., 0]

    def _corners(self, side: int, box: Box) -> np.ndarray:
        to_grid = np.linalg.inv(self._to_pictures[side]) @ box.from_unit_square()
        return (np.array([[0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]]) @ to_grid.T)[:, :2].astype(np.float32)

    def _inside(self, side: int, box: Box) -> np.ndarray:
        mask = np.zeros(self.size[::-1], np.uint8)
        cv2.fillConvexPoly(mask, np.rint(self._corners(side, box)).astype(np.int32), 1)
        return mask.view(bool)


def same_tone(first: np.ndarray, second: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Maps one image's grey levels to the other's. Clipping cannot be undone, so both directions are tried."""
    joint = cv2.calcHist([first, second], [0, 1], mask.view(np.uint8), [64, 256], [0, 256, 0, 256])
    reverse = cv2.calcHist([second, first], [0, 1], mask.view(np.uint8), [64, 256], [0, 256, 0, 256])
    (curve, misfit), (reverse_curve, reverse_misfit) = _tone_curve(joint), _tone_curve(reverse)
    if misfit <= reverse_misfit:
        return cv2.LUT(first, curve), second.astype(np.float32)
    return first.astype(np.float32), cv2.LUT(second, reverse_curve)


def _tone_curve(joint: np.ndarray) -> tuple[np.ndarray, float]:
    """Joins the quantiles of the pixels that follow the main trend; those under a watermark do not."""
    levels = np.arange(256, dtype=np.float32)
    medians = (joint.cumsum(axis=1) < joint.sum(axis=1, keepdims=True) / 2).sum(axis=1)
    distance = np.abs(levels - medians[:, None].astype(np.float32))
    targets = joint.sum(axis=0)
    spread = np.abs(levels - targets @ levels / targets.sum()) @ targets
    misfit = float((joint * np.minimum(distance, 30)).sum() / (spread + 1))

    on_trend = joint * (distance < 24)
    counts = on_trend.sum(axis=1)
    ranks = counts.cumsum() - counts / 2
    mapped = np.interp(ranks, np.append(0, on_trend.sum(axis=0).cumsum()) + 1e-6 * np.arange(257), np.arange(257) - 0.5)
    # Levels that few pixels have, such as a caption's ink, take the shift of the nearest well-known level.
    known = counts >= min(0.002 * counts.sum(), counts.max())
    centres = 4 * np.arange(64) + 1.5
    curve = levels + np.interp(levels, centres[known], (mapped - centres)[known])
    return np.clip(curve, 0, 255).astype(np.float32), misfit


def same_sharpness(first: np.ndarray, second: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Blurs the sharper image to match. The number is by how much, in pixels: positive if the first was sharper."""
    first, second = smoothed(first, BASE_BLUR), smoothed(second, BASE_BLUR)
    weights = mask.view(np.uint8)

    def curvature(image: np.ndarray) -> np.ndarray:
        return cv2.Laplacian(image, cv2.CV_32F)

    def mismatch(one: np.ndarray, other: np.ndarray) -> float:
        # Relative, so that sharp lettering on a soft picture is not taken for a sharper picture.
        return cv2.mean(np.abs(one - other) / (np.abs(one) + np.abs(other) + np.float32(0.5)), weights)[0]

    curvatures = curvature(first), curvature(second)
    least, blur = 0.98 * mismatch(*curvatures), 0.0
    for side, sign in enumerate((1, -1)):
        for sigma in EXTRA_BLURS:
            left = mismatch(smoothed(curvatures[side], sigma), curvatures[1 - side])
            if left > least * (1.03 if sigma == EXTRA_BLURS[0] else 1):
                break
            if left < least:
                least, blur = left, sign * sigma
    return smoothed(first, blur) if blur > 0 else first, smoothed(second, -blur) if blur < 0 else second, blur
