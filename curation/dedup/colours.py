"""Finds colour differences that no edit of the whole picture explains, such as a product in another dye."""

from dataclasses import dataclass

import cv2
import numpy as np

from pairloom.curation.dedup.overlap import Overlap
from pairloom.curation.dedup.pixels import resized
from pairloom.curation.dedup.style import Style

MAX_CAST = 40
SEPIA = 1 - 1j


@dataclass(frozen=True)
class _Colours:
    luma: np.ndarray
    chroma: np.ndarray
    """Complex: the angle is the hue and the length the colourfulness."""

    @property
    def is_grey(self) -> bool:
        return bool((np.abs(self.chroma) > 4).mean() < 0.002)


def colour_change(overlap: Overlap, style: Style, mask: np.ndarray) -> tuple[float, tuple[bool, bool]]:
    """The share of the masked area that was recoloured, and which of the pictures are grey."""
    images = overlap.colours
    height, width, _ = images[0].shape
    inside = np.flatnonzero(resized(mask.view(np.uint8) * np.uint8(255), width, height) == 255)
    if not len(inside):
        return 0.0, (False, False)
    first, second = (
        _Colours(luma, red + 1j * blue - (128 + 128j))
        for luma, red, blue in (image.reshape(-1, 3)[inside].T for image in images)
    )
    grey = first.is_grey, second.is_grey
    if style is Style.PHOTO:
        return 0.0 if any(grey) else _changed_in_photo(first, second), grey

    # Compression smears colour well beyond a strong edge.
    edges = cv2.morphologyEx(images[0], cv2.MORPH_GRADIENT, np.ones((9, 9), np.uint8)).reshape(-1, 3)[inside]
    tolerance = 12 + 0.27 * np.hypot(edges[:, 1], edges[:, 2])
    if style is Style.SKETCH:
        lighter_or_darker = np.abs(first.luma - second.luma) > 12 + 0.12 * edges[:, 0]
        return float((lighter_or_darker | (np.abs(first.chroma - second.chroma) > tolerance)).mean()), grey
    share = min(_unexplained_by_contrast(first, second), _unexplained_by_contrast(second, first))
    return share + (0.0 if any(grey) else float(_unexplained_by_saturation(first, second, tolerance).mean())), grey


def _changed_in_photo(first: _Colours, second: _Colours) -> float:
    share = float((_unexplained_by_saturation(first, second) & ~_is_burnt_out(first, second)).mean())
    # A cast would colour a white background too.
    if not share or (np.minimum(first.luma, second.luma) > 250).mean() > 0.1:
        return share
    return min(share, _unexplained_by_tint(first, second), _unexplained_by_tint(second, first))


def _unexplained_by_saturation(
    first: _Colours, second: _Colours, if_untoned: np.ndarray | float = np.inf
) -> np.ndarray:
    gain = np.clip(np.abs(second.chroma).sum() / np.abs(first.chroma).sum(), 0.3, 3)
    expected = gain * first.chroma
    tolerance = 10 + 0.5 * np.maximum(np.abs(expected), np.abs(second.chroma))
    return np.abs(expected - second.chroma) > (np.minimum(tolerance, if_untoned) if abs(gain - 1) < 0.12 else tolerance)


def _is_burnt_out(first: _Colours, second: _Colours) -> np.ndarray:
    """Brightening drives light colours to white."""
    return (np.maximum(first.luma, second.luma) > 235) & (np.minimum(first.luma, second.luma) > 140)


def _unexplained_by_tint(source: _Colours, target: _Colours) -> float:
    """White balance and sepia scale the colours, perhaps to nothing, and add a weak cast that follows the luma."""
    luma = source.luma / 128 - 1
    basis = np.stack([np.ones_like(luma), luma, luma**2], axis=1)
    both = np.stack([source.chroma, target.chroma], axis=1)
    trend = basis @ np.linalg.solve(basis.T @ basis + 1e-3 * np.eye(3), basis.T @ both)
    source_rest, target_rest = (both - trend).T
    gain = np.clip(np.vdot(source_rest, target_rest).real / (np.vdot(source_rest, source_rest).real + 1), 0, 3)
    cast = trend[:, 1] - gain * trend[:, 0]
    off = np.abs(target_rest - gain * source_rest) > 8 + 0.2 * np.abs(target.chroma)
    # Only a brown cast may stand in for the colours; otherwise this would excuse an object dyed all over.
    sepia = abs(np.angle(target.chroma.mean() / SEPIA)) < 0.4
    return (
        float(((off | (np.abs(cast) > MAX_CAST)) & ~_is_burnt_out(source, target)).mean())
        if sepia or 0.6 < gain < 1.7
        else 1.0
    )


def _unexplained_by_contrast(source: _Colours, target: _Colours) -> float:
    unclipped = (target.luma > 3) & (target.luma < 252)
    if unclipped.sum() < 8 or source.luma[unclipped].std() < 1:
        return float((np.abs(source.luma - target.luma) > 22).mean())
    slope, offset = np.polyfit(source.luma[unclipped], target.luma[unclipped], 1)
    return float((np.abs(np.clip(max(slope, 0.4) * source.luma + offset, 0, 255) - target.luma) > 22).mean())
