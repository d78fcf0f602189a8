"""Decides from their pixels whether two pictures are copies of one another."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from pairloom.curation.dedup.alignment import alignments, frame_to_frame, frames_match
from pairloom.curation.dedup.differences import Differences, differences
from pairloom.curation.dedup.overlap import Overlap
from pairloom.curation.dedup.picture import Picture
from pairloom.curation.dedup.settings import DedupSettings
from pairloom.curation.dedup.style import Style

Verdict = Literal["same", "doubtful", "different"]

# Photographs are compared at about 200 x 200. Graphics keep their size, as small print matters there.
PHOTO_PIXELS = 200 * 200
DEFAULTS = DedupSettings()
COARSE_HANDICAP = 0.025
MIN_DOUBTFUL_AGREEMENT = 0.85
MAX_DOUBTFUL_CHANGE = 0.25


@dataclass(frozen=True)
class Limits:
    """What a pair may show and still be the same picture. Areas are shares of the compared area."""

    replaced: float
    overlaid: float
    recoloured: float


LIMITS = {
    Style.SKETCH: Limits(replaced=0.0005, overlaid=0.0005, recoloured=0.0005),
    Style.GRAPHIC: Limits(replaced=0.0005, overlaid=0.25, recoloured=0.001),
    Style.PHOTO: Limits(replaced=0.003, overlaid=0.5, recoloured=0.03),
}


@dataclass(frozen=True)
class Comparison:
    """A verdict and its evidence. Pairs are (first picture, second picture)."""

    verdict: Verdict
    reason: str
    """`pixels_agree`, or the first test that the pair failed."""
    agreement: float = 0.0
    changed: float = 0.0
    """The share of the compared area that is replaced, overlaid or recoloured."""
    shares: tuple[float, float] = (0.0, 0.0)
    """How much of each picture the other one shows."""
    frames: float = 1.0
    """The area of the first frame over that of the second, once they are laid over one another."""
    geometry: tuple[str, ...] = ()
    """How one lies on the other: `mirrored`, `turned`, `tilted`, `stretched`."""
    edits: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())
    """The edits that only this one shows: `cropped`, `overlay`, `grey`, `blurred`, `toned`, `border`, `corners`."""

    def swapped(self) -> Self:
        return replace(self, shares=self.shares[::-1], frames=1 / self.frames, edits=self.edits[::-1])


def compare(first: Picture, second: Picture, settings: DedupSettings = DEFAULTS) -> Comparison:
    if first.content.area > second.content.area:
        # Alignment looks for parts of its first picture in the second, so the likelier crop goes first.
        return compare(second, first, settings).swapped()
    best = Comparison("different", "no_alignment")
    style = max(first.style, second.style)
    if style is not Style.PHOTO and frames_match(first, second):
        best = _compare_aligned(first, second, frame_to_frame(first, second), style, settings)
        if best.verdict == "same" or best.agreement >= 0.995:
            return best
    if style is Style.SKETCH:
        return best
    for to_second in alignments(first, second):
        comparison = _compare_aligned(first, second, to_second, style, settings)
        if comparison.verdict == "same":
            return comparison
        best = max(best, comparison, key=lambda attempt: (attempt.verdict == "doubtful", attempt.agreement))
    return best


def _compare_aligned(
    first: Picture, second: Picture, to_second: np.ndarray, style: Style, settings: DedupSettings
) -> Comparison:
    overlap = Overlap(first, second, to_second, max_pixels=PHOTO_PIXELS if style is Style.PHOTO else np.inf)
    shares = overlap.shares if style is not Style.SKETCH else (1.0, 1.0)
    if min(shares) < 0.2 or not (overlap.in_contents if style is Style.PHOTO else overlap.in_frames).any():
        return Comparison("different", "little_overlap", shares=shares)
    found = differences(overlap, style)
    reason = _objection(found, shares, LIMITS[style], settings)
    if reason == "detail_differs" and style is Style.PHOTO and sum(found.overlaid) < 0.02 and found.agreement > 0.75:
        # Heavy blur or compression leaves nothing to compare at this size, and nothing was found to have changed.
        coarse = differences(Overlap(first, second, to_second, max_pixels=math.prod(overlap.size) / 5), style)
        found = replace(found, agreement=max(found.agreement, coarse.agreement - COARSE_HANDICAP))
        reason = _objection(found, shares, LIMITS[style], settings)
    changed = min(1.0, found.replaced + sum(found.overlaid) + found.recoloured)
    verdict: Verdict = "same"
    if reason:
        close = found.agreement >= MIN_DOUBTFUL_AGREEMENT and changed <= MAX_DOUBTFUL_CHANGE
        # Where a sketch differs at all, a shape does: nobody needs to review that.
        verdict = "doubtful" if close and (style is not Style.SKETCH or reason == "detail_differs") else "different"
    geometry = _geometry(to_second[:2, :2])
    return Comparison(
        verdict,
        reason or "pixels_agree",
        agreement=found.agreement,
        changed=changed,
        shares=shares,
        frames=float(abs(np.linalg.det(to_second))) * first.frame.area / second.frame.area,
        geometry=geometry,
        edits=(
            _edits(0, (first, second), found, shares, geometry),
            _edits(1, (first, second), found, shares, geometry),
        ),
    )


def _objection(found: Differences, shares: tuple[float, float], limits: Limits, settings: DedupSettings) -> str | None:
    tests = {
        "content_replaced": found.replaced > limits.replaced,
        "content_added": found.added > limits.replaced,
        "colour_differs": found.recoloured > limits.recoloured,
        "mostly_covered": sum(found.overlaid) > limits.overlaid,
        "little_overlap": min(shares) < settings.min_overlap,
        "detail_differs": found.agreement < settings.min_agreement,
    }
    return next((name for name, failed in tests.items() if failed), None)


def _geometry(linear: np.ndarray) -> tuple[str, ...]:
    mirrored = np.linalg.det(linear) < 0
    degrees = np.degrees(np.arctan2(-linear[0, 1], linear[1, 1]))
    across, down = np.linalg.norm(linear, axis=0)
    found = {
        "mirrored": mirrored,
        "turned": abs(degrees) > 45,
        "tilted": abs((degrees + 45) % 90 - 45) > 0.7,
        "stretched": abs(np.log(across / down)) > 0.04,
    }
    return tuple(name for name, present in found.items() if present)


def _edits(
    side: int,
    pictures: tuple[Picture, Picture],
    found: Differences,
    shares: tuple[float, float],
    geometry: tuple[str, ...],
) -> tuple[str, ...]:
    this, other = pictures[side], pictures[1 - side]
    filled = this.content.area / this.frame.area, other.content.area / other.frame.area
    tilted = "tilted" in geometry
    signs = {
        "cropped": shares[1 - side] < 0.95 and not (tilted and other.has_plain_corners),
        "overlay": found.overlaid[side] > 0.002 + found.overlaid[1 - side],
        "grey": found.colourless[side] and not found.colourless[1 - side],
        "blurred": (found.blur if side else -found.blur) > 0.6,
        "toned": found.clipped[side] > 1.3 * found.clipped[1 - side] + 0.003,
        "border": filled[0] < 0.95 * filled[1],
        "corners": tilted and this.has_plain_corners and not other.has_plain_corners,
    }
    return tuple(name for name, present in signs.items() if present)
