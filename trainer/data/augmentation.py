"""Random changes to a batch, without which a small dataset is soon learned by heart."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from pairloom.curation.models.inputs import Preprocessor
from pairloom.trainer.config.settings import AugmentSettings
from pairloom.trainer.data.raw_batch import Draws, RawBatch


def random_windows(augment: AugmentSettings, draws: Draws) -> np.ndarray:
    return placed_windows(1 - (1 - augment.crop) * draws(2), draws, augment.flip)


def placed_windows(shares: np.ndarray, draws: Draws, flip: bool) -> np.ndarray:
    """Windows with these shares of the width and height, as x0, y0, x1, y1. A mirrored one has x0 > x1."""
    corners = (1 - shares) * draws(2)
    windows = np.concatenate([corners, corners + shares], 1)
    return np.where(flip & (draws(1) < 0.5), windows[:, [2, 1, 0, 3]], windows)


def cropped(image: np.ndarray, window: Iterable[float], height: int, width: int) -> np.ndarray:
    """The window, stretched to this size. Shrinking by more than half would alias."""
    (x0, y0, x1, y1), (rows, columns) = window, image.shape[:2]
    across, down = (x1 - x0) * columns / width, (y1 - y0) * rows / height
    # A pixel's centre lies half a pixel inside its edges.
    to_source = np.array([[across, 0, x0 * columns + (across - 1) / 2], [0, down, y0 * rows + (down - 1) / 2]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, to_source, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)


def boxes_in_windows(boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Where boxes of the whole image lie in the windows. Parts outside them are below 0 or above 1."""
    origins, extents = windows[..., None, :2], windows[..., None, 2:] - windows[..., None, :2]
    corners = (boxes.reshape(*boxes.shape[:-1], 2, 2) - origins) / extents
    return np.concatenate([corners.min(-2), corners.max(-2)], -1)


def toned(pictures: Sequence[np.ndarray], strength: float, draws: Draws) -> list[np.ndarray]:
    contrast, brightness = (strength * (2 * draws(2) - 1)).T[..., None]
    levels = np.arange(256, dtype=np.float32) - 128
    curves = (levels * (1 + contrast) + 128 * (1 + brightness)).clip(0, 255).round().astype(np.uint8)
    return [cv2.LUT(picture, curve) for picture, curve in zip(pictures, curves, strict=True)]


def augmented_pixels(raw: RawBatch, preprocessor: Preprocessor) -> np.ndarray:
    pixels, augment = raw.pixels(preprocessor), raw.settings.augment
    if augment.crop == 1 and not augment.flip and not augment.tone:
        return pixels
    views = zip(preprocessor.pictures(pixels), raw.windows.tolist(), strict=True)
    pictures = [cropped(picture, window, *picture.shape[:2]) for picture, window in views]
    return preprocessor.stacked(toned(pictures, augment.tone, raw.draws) if augment.tone else pictures)
