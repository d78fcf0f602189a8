"""Measures how two aligned pictures differ, once tone and sharpness are evened out."""

from dataclasses import dataclass

import cv2
import numpy as np

from pairloom.curation.dedup.changed_regions import NOISE_ENERGY, ChangedRegions, Detail
from pairloom.curation.dedup.colours import colour_change
from pairloom.curation.dedup.overlap import Overlap, same_sharpness, same_tone
from pairloom.curation.dedup.style import Style


@dataclass(frozen=True)
class Differences:
    """Areas are shares of the compared area; pairs are (first picture, second picture)."""

    agreement: float
    """The median correlation of fine detail, outside overlays."""
    replaced: float
    """Where each picture has detail that the other lacks: other text, another shape, something that moved."""
    overlaid: tuple[float, float]
    """Where only this picture has extra detail."""
    added: float
    """The overlays that look like content and not like a watermark."""
    recoloured: float
    blur: float
    """How much sharper the first picture is, in pixels of Gaussian blur."""
    colourless: tuple[bool, bool]
    clipped: tuple[float, float]
    """Where this picture is pure black or white."""


def differences(overlap: Overlap, style: Style) -> Differences:
    photo = style is Style.PHOTO
    shown = compared = overlap.in_frames
    if photo:
        # A border or bar may hide part of a photograph. Where both have one, their texts are compared.
        shown = overlap.in_contents
        compared = shown | overlap.in_margins
    greys = overlap.grey
    first, second = greys[0].astype(np.float32), greys[1].astype(np.float32)
    if style is not Style.SKETCH:
        first, second = same_tone(*greys, shown)
    first, second, blur = same_sharpness(first, second, shown)
    detail = Detail(first, second, compared)
    changed = detail.differs(0.25 if photo else 0.12) & compared

    replaced = added = 0.0
    overlaid, clear = [0.0, 0.0], compared
    if changed.any():
        regions = ChangedRegions(detail, changed)
        is_replaced, is_overlay, is_added = (
            regions.in_photo(overlap.in_margins, overlap.chroma_gap()) if photo else regions.in_graphic()
        )
        shares = regions.areas / np.count_nonzero(compared)
        replaced, added = float(shares[is_replaced].sum()), float(shares[is_added].sum())
        overlaid = [float(shares[is_overlay & (regions.owners == side)].sum()) for side in (0, 1)]
        clear = compared & ~is_overlay[regions.labels]

    recoloured, colourless = colour_change(overlap, style, shown & clear)
    return Differences(
        agreement=_agreement(detail.shared[::2, ::2], detail.total[::2, ::2], clear[::2, ::2]),
        replaced=replaced,
        overlaid=(overlaid[0], overlaid[1]),
        added=added,
        recoloured=recoloured,
        blur=blur,
        colourless=colourless,
        clipped=(_clipped(greys[0], shown), _clipped(greys[1], shown)),
    )


def _clipped(grey: np.ndarray, mask: np.ndarray) -> float:
    return 1 - cv2.mean(cv2.inRange(grey, 4, 246), mask.view(np.uint8))[0] / 255


def _agreement(shared: np.ndarray, total: np.ndarray, mask: np.ndarray) -> float:
    """Judged where detail is strongest: compression spoils faint detail, and a second shot of a scene spoils all."""
    textured = mask & (total > NOISE_ENERGY / 2)
    shared, total = shared[textured], total[textured]
    if len(total) < 16:
        return 0.0
    correlations = (2 * shared + NOISE_ENERGY) / (total + NOISE_ENERGY)
    # Faint detail still counts for something, or one outline would vouch for any two prints inside it.
    return float(min(np.median(correlations[total >= np.median(total)]), np.quantile(correlations, 0.35) + 0.2))
