"""Sorts the places where two aligned pictures differ into overlays, which are edits, and other content."""

import cv2
import numpy as np

from pairloom.curation.dedup.pixels import eroded

WINDOW = (7, 7)
# The mean square of the detail, in grey levels, that compression can add to a window or take from it.
NOISE_ENERGY = 6.0


class Detail:
    """The fine detail of two images on one grid: how much each has around every pixel, and how much is shared."""

    def __init__(self, first: np.ndarray, second: np.ndarray, mask: np.ndarray) -> None:
        self.images = first, second
        # Local means are taken inside the mask, so a border next to it adds no detail.
        inside = mask.astype(np.float32)
        per_pixel_inside = inside / (cv2.blur(inside, (9, 9)) + np.float32(1e-6))
        first, second = (
            image - cv2.blur(image, (9, 9)) * per_pixel_inside for image in (first * inside, second * inside)
        )
        self.energy = cv2.blur(first * first, WINDOW), cv2.blur(second * second, WINDOW)
        self.shared = cv2.blur(first * second, WINDOW)
        self.total = self.energy[0] + self.energy[1]

    def differs(self, share_of_energy: float) -> np.ndarray:
        return self.total - 2 * self.shared > share_of_energy * self.total + 2 * NOISE_ENERGY


class ChangedRegions:
    """Changed pixels, grouped by nearness so that a line of text is one region. Results hold one value a region.

    Where text or a shape was replaced, each image has detail that the other lacks. Under an overlay mostly one has.
    """

    def __init__(self, detail: Detail, changed: np.ndarray) -> None:
        self._detail, self._changed = detail, changed
        self._count, self.labels = cv2.connectedComponents(
            cv2.dilate(changed.view(np.uint8), np.ones((5, 9), np.uint8))
        )
        self._pixels = np.flatnonzero(changed)
        self._pixel_labels = self.labels.ravel()[self._pixels]
        self.areas = np.bincount(self._pixel_labels, minlength=self._count)

        self._energy = first, second = [self._values(energy) for energy in detail.energy]
        shared = self._values(detail.shared)
        own = np.array([self._means(first - shared), self._means(second - shared)])
        self.owners, self._lesser, self._greater = own.argmax(axis=0), own.min(axis=0), own.max(axis=0)
        # The same edges at another contrast are nothing new: they are left to the colour test.
        explained = np.maximum(shared, 0) ** 2 / ((first + 0.5) * (second + 0.5))
        self._has_new_detail = self._means(explained * (first + second)) < 0.8 * self._means(first + second)
        # An overlay on a busy background hides detail too, but as a rule it only lightens or only darkens.
        gaps = self._values(detail.images[0]) - self._values(detail.images[1])
        self._one_way = np.abs(self._means(gaps * np.abs(gaps))) > 0.75 * self._means(gaps * gaps)

    def in_photo(self, margins: np.ndarray, chroma_gap: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which regions are replaced, which are overlays, and which overlays are too solid for a watermark."""
        in_corner, balanced = self._is_in_corner(), self._lesser > 0.35 * self._greater
        # Coloured lettering may leave the lightness as it was, but it pulls every colour towards its own.
        gaps = self._values(chroma_gap)
        pull = np.hypot(self._means(gaps.real), self._means(gaps.imag))
        one_way = self._one_way | (pull > np.maximum(15, 0.9 * self._means(np.abs(gaps))))
        # Other words in the same ink, or a subject that has moved, leave the same grey levels in other places.
        levels = np.array([self._level_counts(image) for image in self._detail.images])
        same_levels = levels.min(axis=0).sum(axis=1) > np.where(one_way | in_corner, 0.76, 0.6) * self.areas
        # Outlined lettering lightens and darkens, but it is crisper than what it hides.
        crispness, plainness = np.array([self._texture(image) for image in self._detail.images]).transpose(1, 0, 2)
        equally_crisp = crispness.min(axis=0) > 0.45 * crispness.max(axis=0)
        # One label, caption or print in place of another: both sides are ink, or shapes on a plain ground.
        crisp, plain = crispness.min(axis=0), plainness.min(axis=0)
        both_drawn = (crisp > 650) | (crisp * plain > 45) | ((plain > 0.3) & (crisp > 40))
        two_sided = balanced & equally_crisp & same_levels
        two_sided |= both_drawn & (self._lesser > np.where(in_corner, 0.6, 0.2) * self._greater)
        two_sided |= (self._means(self._values(margins)) > 0.5) & (self._lesser > 0.1 * self._greater)
        # An opaque logo may have less detail than what it hides, but it has fewer levels.
        self.owners = np.where(in_corner & balanced & ~self._one_way, levels.max(axis=2).argmax(axis=0), self.owners)

        differing = self._changed | (cv2.absdiff(*self._detail.images) > 12)
        solid = self._means(self._values(_in_squares(differing, round(0.25 * min(self.labels.shape))))) > 0.1
        narrow, wide = self._spreads()
        is_band = (wide > 0.2) & (narrow < 0.11)
        overlay = ~two_sided & self._has_new_detail
        return two_sided & (self._lesser > 3 * NOISE_ENERGY), overlay, overlay & solid & ~in_corner & ~is_band

    def in_graphic(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `in_photo`. A watermark here is long and thin and crosses the content; anything else is content."""
        two_sided = self._lesser > np.where(self._one_way, 0.4, 0.15) * self._greater
        first_has_detail, second_has_detail = (self._means(energy > NOISE_ENERGY) for energy in self._energy)
        on_detail = np.where(self.owners == 0, second_has_detail, first_has_detail)
        thick = _in_squares(cv2.absdiff(*self._detail.images) > 12, 6)
        is_content = (on_detail < 0.3) | (self._means(self._values(thick)) > 0.1) | (self._spreads()[1] < 0.1)
        # Faint content may be ringing from compression; the colour test decides.
        overlay = ~two_sided & self._has_new_detail & (~is_content | (self._greater > 6 * NOISE_ENERGY))
        return two_sided & (self._lesser > NOISE_ENERGY), overlay, overlay & is_content

    def _is_in_corner(self) -> np.ndarray:
        places = zip(np.unravel_index(self._pixels, self.labels.shape), self.labels.shape, strict=True)
        off_centre = np.min([np.abs(self._means(place) / side - 0.5) for place, side in places], axis=0)
        return (off_centre > 0.25) & (self.areas < 0.1 * self.labels.size)

    def _spreads(self) -> np.ndarray:
        """The standard deviations of each region along the two axes, as shares of the sides, the smaller first."""
        places = zip(np.unravel_index(self._pixels, self.labels.shape), self.labels.shape, strict=True)
        return np.sort(
            [np.sqrt(np.abs(self._means(at**2) - self._means(at) ** 2)) / side for at, side in places], axis=0
        )

    def _texture(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The energy of the finest detail, and the share of pixels that have none."""
        slope = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        return self._means(self._values(cv2.Laplacian(image, cv2.CV_32F)) ** 2), self._means(self._values(slope) < 4)

    def _level_counts(self, image: np.ndarray) -> np.ndarray:
        bins = 16 * self._pixel_labels + self._values(image).astype(np.uint8) // 16
        return np.bincount(bins, minlength=16 * self._count).reshape(-1, 16)

    def _values(self, image: np.ndarray) -> np.ndarray:
        return image.ravel()[self._pixels]

    def _means(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._pixel_labels, values, self._count) / np.maximum(self.areas, 1)


def _in_squares(mask: np.ndarray, side: int) -> np.ndarray:
    """The parts of the mask that a square of this side fits into, and the band of changed detail around them."""
    return cv2.dilate(eroded(mask, side).view(np.uint8), np.ones((side + 5, side + 5), np.uint8))
