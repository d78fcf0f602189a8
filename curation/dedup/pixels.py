"""Resampling and filtering, with the conventions that the comparison of two pictures relies on."""

import cv2
import numpy as np


def resized(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    if pixels.shape[:2] == (height, width):
        return pixels
    shrinks = width <= pixels.shape[1] and height <= pixels.shape[0]
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)


def smoothed(pixels: np.ndarray, sigma: float) -> np.ndarray:
    side = 2 * int(2.5 * sigma + 0.5) + 1
    return cv2.GaussianBlur(pixels, (side, side), sigma)


def evened_detail(grey: np.ndarray, sigma: float = 3, window: int = 9) -> np.ndarray:
    """Detail at an even contrast, so that tone edits do not matter and a watermark does not dominate."""
    detail = grey - smoothed(grey, sigma)
    return detail / (cv2.blur(np.abs(detail), (window, window)) + 1.5)


def eroded(mask: np.ndarray, side: int) -> np.ndarray:
    return cv2.erode(mask.view(np.uint8), np.ones((side, side), np.uint8), borderValue=0).view(bool)


def warped(pixels: np.ndarray, to_pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """`pixels` as seen in a frame of the given size, whose coordinates `to_pixels` maps into them."""
    rows, columns = pixels.shape[:2]
    shrink = np.maximum(np.linalg.norm(to_pixels[:2, :2], axis=1), 1)
    if shrink.max() > 1.2:
        # Warping alone would alias.
        small = resized(pixels, max(1, round(columns / shrink[0])), max(1, round(rows / shrink[1])))
        pixels, to_pixels = small, rescaling(small.shape[1] / columns, small.shape[0] / rows) @ to_pixels
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(pixels, to_pixels[:2], (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)


def rescaling(across: float, down: float) -> np.ndarray:
    return np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])
