"""Tells photographs from graphics, because a mere edit of the one can be a different picture of the other."""

from enum import IntEnum

import cv2
import numpy as np

from pairloom.curation.dedup.pixels import eroded, resized, smoothed

SIDE = 128
MAX_SKETCH_SHAPES = 3


class Style(IntEnum):
    """From the strictest treatment to the most forgiving."""

    # A few flat shapes. Cropping, mirroring or toning one gives another drawing, with another caption.
    SKETCH = 0
    # Pages, screenshots, charts, products on white. Added text or shapes are content, not a watermark.
    GRAPHIC = 1
    PHOTO = 2


def style_of(grey: np.ndarray) -> Style:
    scale = min(1, SIDE / grey.size**0.5)
    small = resized(grey, max(1, round(grey.shape[1] * scale)), max(1, round(grey.shape[0] * scale)))
    slope = cv2.morphologyEx(smoothed(small.astype(np.float32), 0.7), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    plain, edges = slope < 2, slope > 8
    levels = cv2.calcHist([grey], [0], None, [256], [0, 256]).ravel() / grey.size
    # A sky is smooth, but only a drawn background is all one level; scanned paper is nearly so, and light.
    has_background = np.convolve(levels, np.ones(3)).max() > 0.3 or np.convolve(levels[170:], np.ones(20)).max() > 0.6
    if not has_background and (plain.mean() < 0.25 or eroded(~plain, 11).mean() > 0.1):
        return Style.PHOTO
    # Gentle slopes that are not just the foot of a hard edge: light on a surface.
    steepest_nearby = cv2.dilate(slope, np.ones((7, 7), np.uint8))
    shaded = (~plain & (slope > 0.25 * steepest_nearby) & (steepest_nearby < 30)).mean()
    rim = np.concatenate([small[0], small[-1], small[:, 0], small[:, -1]])
    on_white = (rim >= 235).mean() > 0.85 and levels[235:].sum() > 0.35
    if shaded > 0.5 * plain.mean() and levels[170:].sum() < 0.8 and not on_white:
        return Style.PHOTO
    if edges.mean() > 0.2 or shaded > 0.1:
        return Style.GRAPHIC
    _, _, parts, _ = cv2.connectedComponentsWithStats(edges.view(np.uint8))
    shapes = (parts[1:, cv2.CC_STAT_AREA] >= 40).sum()
    return Style.SKETCH if shapes <= MAX_SKETCH_SHAPES else Style.GRAPHIC
