"""Turns verified pairs into groups in which every copy has been verified against its survivor."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from pairloom.curation.core import tally
from pairloom.curation.dedup.picture import Picture
from pairloom.curation.dedup.settings import DedupSettings
from pairloom.curation.dedup.verification import Comparison, compare

# An edited copy counts as an unedited one with this share of its pixels.
WORTH_AFTER = {"grey": 0.4, "overlay": 0.6, "blurred": 0.6, "corners": 0.6, "toned": 0.9, "border": 0.9}
MAX_CONTENDERS = 24
# Copies that do not match their group's survivor get this many chances to form groups of their own.
MAX_REGROUPINGS = 3
PICTURES_IN_MEMORY = 256

_SIZE_BITS, _KEY_BITS = 29, 32


class Standing(IntEnum):
    SETTLED = 0
    """A survivor of the previous version, under the same rules: it stays one."""
    PUBLISHED = 1
    NEW = 2


class Image(NamedTuple):
    """What is needed of an image to rank it and to read it."""

    key: str
    home: str
    """Its segment. The fields are named as the stored columns."""
    pack: str
    offset: int
    length: int
    pixels: int
    """Of the original, before it was shrunk for storage."""
    rank: int

    @property
    def standing(self) -> Standing:
        return Standing(self.rank >> (_SIZE_BITS + _KEY_BITS))


def rank_of(standing: int, content_pixels: float, key: str) -> int:
    """A first guess at the best copy, from one image alone: older, then larger, then by key. Lower is better."""
    smallness = 2**_SIZE_BITS - 1 - min(round(content_pixels), 2**_SIZE_BITS - 1)
    return (standing << _SIZE_BITS | smallness) << _KEY_BITS | int(key[: _KEY_BITS // 4], 16)


class Link(NamedTuple):
    """`image` matches `other`, or nearly does. The comparison has them in that order."""

    image: Image
    other: Image
    comparison: Comparison


class Judge:
    """Compares stored images, reading each in a batch and comparing no pair twice."""

    def __init__(self, read: Callable[[Sequence[Image]], list[bytes]], settings: DedupSettings) -> None:
        self._read, self._settings = read, settings
        self._jpegs: dict[Image, bytes] = {}
        self._known: dict[tuple[str, str], Comparison] = {}
        self._picture = lru_cache(2 * MAX_CONTENDERS)(self._open)

    def prefetch(self, images: Iterable[Image]) -> None:
        """Reads in one go what the next comparisons need, and forgets what was read before."""
        distinct = list(dict.fromkeys(images))
        self._jpegs = {image: self._jpegs[image] for image in distinct if image in self._jpegs}
        missing = [image for image in distinct if image not in self._jpegs]
        self._jpegs.update(zip(missing, self._read(missing), strict=True))

    def remember(self, link: Link) -> None:
        self._known[link.image.key, link.other.key] = link.comparison

    def link(self, image: Image, other: Image) -> Link:
        if reverse := self._known.get((other.key, image.key)):
            return Link(image, other, reverse.swapped())
        if (image.key, other.key) not in self._known:
            tally.add(pairs_verified=1)
            self._known[image.key, other.key] = compare(self._picture(image), self._picture(other), self._settings)
        return Link(image, other, self._known[image.key, other.key])

    def _open(self, image: Image) -> Picture:
        return Picture(self._jpegs.get(image) or self._read([image])[0])


def first_links(judge: Judge, candidates: Mapping[Image, Sequence[Image]]) -> Iterator[Link | None]:
    """For each image, the first of its candidates that is the same, or else the first that is doubtful."""
    for batch in _batches(candidates, PICTURES_IN_MEMORY):
        judge.prefetch([*batch, *(other for image in batch for other in candidates[image])])
        for image in batch:
            doubtful = None
            for other in candidates[image]:
                link = judge.link(image, other)
                if link.comparison.verdict == "same":
                    yield link
                    break
                if link.comparison.verdict == "doubtful":
                    doubtful = doubtful or link
            else:
                yield doubtful


def resolve(judge: Judge, images: Iterable[Image], links: Sequence[Link], advance: Callable[[int], None]) -> list[Link]:
    """Links each copy to its survivor, and each doubtful image to a survivor that it resembles.

    Links only say which images to try together. Each image costs a bounded number of comparisons.
    """
    family: dict[Image, Image] = {}
    for link in sorted(links, key=lambda link: link.image.rank):
        judge.remember(link)
        if link.comparison.verdict == "same":
            family[link.image] = family.get(link.other, link.other)
    images = set(images)
    merged: dict[Image, Link] = {}
    doubtful = {link.image: link for link in links if link.comparison.verdict == "doubtful" and link.other in images}

    groups = [sorted(images, key=lambda image: image.rank)]
    for attempt in range(1 + MAX_REGROUPINGS):
        leftovers: dict[Image, list[Image]] = {}
        for link in (link for group in groups if len(group) > 1 for link in _against_best(judge, group)):
            advance(attempt == 0)
            if link.comparison.verdict == "same":
                merged[link.image] = link
                continue
            if link.comparison.verdict == "doubtful":
                doubtful[link.image] = link
            leftovers.setdefault(family.get(link.image, link.image), []).append(link.image)
        groups = list(leftovers.values())
    apart = {frozenset((image, link.other)): link for image, link in doubtful.items() if image not in merged}
    return [*merged.values(), *(link for link in apart.values() if link.other not in merged)]


def _against_best(judge: Judge, group: Sequence[Image]) -> Iterator[Link]:
    best = group[0]
    judge.prefetch(group[:PICTURES_IN_MEMORY] if len(group) > 2 else [])
    if best.standing is not Standing.SETTLED:
        for contender in (image for image in group[1:MAX_CONTENDERS] if image.standing is best.standing):
            link = judge.link(contender, best)
            if link.comparison.verdict == "same" and _is_better(link):
                best = contender
    for batch in _batches((image for image in group if image != best), PICTURES_IN_MEMORY):
        judge.prefetch([best, *batch] if len(group) > 2 else [])
        yield from (judge.link(image, best) for image in batch)


def _is_better(link: Link) -> bool:
    """Whether `image` is a clearly better copy than `other`. Ties leave the one of better rank."""
    comparison, (edits, other_edits) = link.comparison, link.comparison.edits
    # Original pixels spent on the same piece of the scene.
    worth = link.image.pixels / link.other.pixels / comparison.frames
    # Between equal frames, a difference in content is only the noise of finding margins.
    if "cropped" in edits + other_edits or abs(comparison.frames - 1) > 0.01:
        worth *= comparison.shares[1] / comparison.shares[0]
    worth *= math.prod(WORTH_AFTER.get(edit, 1) for edit in edits)
    worth /= math.prod(WORTH_AFTER.get(edit, 1) for edit in other_edits)
    if abs(math.log(worth)) > 0.03:
        return worth > 1
    # Stored at one quality, the copy that compression has robbed of less detail takes more bytes.
    return not comparison.geometry and link.image.length > 1.02 * link.other.length


def _batches(images: Iterable[Image], size: int) -> Iterator[list[Image]]:
    remaining = iter(images)
    return iter(lambda: list(islice(remaining, size)), [])
