"""What the student and the teacher see of each image, in each of the four regimes."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from pairloom.curation.models.inputs import Preprocessor
from pairloom.trainer.data.augmentation import cropped, placed_windows, toned
from pairloom.trainer.data.raw_batch import Draws, Inputs, RawBatch

TEACHER_PIXELS = "teacher_pixels"
_WIDEST_ASPECT = 4 / 3
# Crops are cut from a square this much larger than they end up: sharp down to a quarter of the area, and not aliased.
_SOURCE_SCALE = 2


def views(raw: RawBatch, preprocessor: Preprocessor, unchanged: np.ndarray, teacher_side: int) -> Inputs:
    """The student's pixels, in the shapes of `unchanged`, and the teacher's. Moves the draft's windows to the crops."""
    regime, side = raw.settings.distill.regime, max(preprocessor.image_size, teacher_side)
    squares = replace(preprocessor, naflex=None)
    sources = raw.pixels(squares.at_size(_SOURCE_SCALE * side))
    raw.windows, seen = _crops(raw, sources, side)
    if regime == "function_matching":
        seen = mixed(seen, raw.draws(1)[:, 0])
    if regime == "fixed":
        taught = raw.pixels(squares.at_size(teacher_side))
    else:
        crops = _crops(raw, sources, side)[1] if regime == "independent" else seen
        taught = np.stack([_resized(crop, teacher_side, teacher_side) for crop in crops])
    if preprocessor.naflex:
        preprocessor = preprocessor.with_length(unchanged.shape[1] - 1)
    shapes = (picture.shape[:2] for picture in preprocessor.pictures(unchanged))
    pixels = preprocessor.stacked([_resized(view, *shape) for view, shape in zip(seen, shapes, strict=True)])
    return {"pixels": pixels, TEACHER_PIXELS: taught}


def inception_windows(least_area: float, flip: bool, draws: Draws) -> np.ndarray:
    """Any share of the area from `least_area` up, at an aspect from 3:4 to 4:3 that fits the image."""
    share, slant = draws(2).T
    area = least_area + (1 - least_area) * share
    aspect = np.minimum(_WIDEST_ASPECT, 1 / area) ** (2 * slant - 1)
    return placed_windows(np.sqrt(np.stack([area * aspect, area / aspect], 1)).clip(max=1), draws, flip)


def mixed(pictures: Sequence[np.ndarray], draws: np.ndarray) -> list[np.ndarray]:
    """Mixup with a uniform weight. A row keeps the larger share of its own image, which its text still describes.

    Rows mix two by two, so that no rank needs another's images.
    """
    return [
        cv2.addWeighted(picture, share, pictures[min(row ^ 1, len(pictures) - 1)], 1 - share, 0)
        for row, (picture, share) in enumerate(zip(pictures, np.maximum(draws, 1 - draws).tolist(), strict=True))
    ]


def _crops(raw: RawBatch, sources: np.ndarray, side: int) -> tuple[np.ndarray, list[np.ndarray]]:
    augment = raw.settings.augment
    windows = inception_windows(raw.settings.distill.least_area, augment.flip, raw.draws)
    crops = [cropped(source, window, side, side) for source, window in zip(sources, windows.tolist(), strict=True)]
    return windows, toned(crops, augment.tone, raw.draws) if augment.tone else crops


def _resized(picture: np.ndarray, height: int, width: int) -> np.ndarray:
    return cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)
