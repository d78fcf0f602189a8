"""What is kept of a removed image, so that its copies are known again without its pixels."""

from collections.abc import Mapping
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from pairloom.curation.dataset.schemas import IMAGES
from pairloom.curation.dedup.descriptor import DESCRIPTOR, describe
from pairloom.curation.dedup.entries import CODES, Index, entries_of, shortlists
from pairloom.curation.dedup.groups import Image
from pairloom.curation.dedup.index import EXHAUSTIVE, LAST_RANK
from pairloom.curation.dedup.picture import MIN_CONTENT_SIDE, Picture
from pairloom.curation.dedup.style import Style
from pairloom.curation.tables import with_columns

# How many bits two codes may differ by. Unrelated photographs are about 1,015 apart, and hardly ever under 750.
# Different pages, products and drawings come much nearer, so they are held to less, and to their layout as well.
_PHOTO_BITS, _GRAPHIC_BITS = 640, 450
_GRAPHIC_LAYOUT_BITS, _SKETCH_LAYOUT_BITS = 24, 48


class Fingerprint(BaseModel, frozen=True):
    descriptor: str = DESCRIPTOR
    content: str | None
    layout: str | None

    @classmethod
    def of(cls, picture: Picture) -> Self:
        codes = [code.hex() for code in describe(picture)]
        return cls(
            content=None if picture.style is Style.SKETCH else codes[0],
            layout=None if picture.style is Style.PHOTO else codes[-1],
        )

    def resembles(self, other: "Fingerprint") -> bool:
        content, layout = _distance(self.content, other.content), _distance(self.layout, other.layout)
        if content is None:
            return layout is not None and layout <= _SKETCH_LAYOUT_BITS
        if layout is None:
            return content <= _PHOTO_BITS
        return content <= _GRAPHIC_BITS and layout <= _GRAPHIC_LAYOUT_BITS


def describable(images: pa.Table) -> pa.Table:
    """The rows whose image has enough in it to have near copies."""
    large = pc.greater_equal(pc.min_element_wise(images["width"], images["height"]), MIN_CONTENT_SIDE)
    return images.filter(pc.and_(large, pc.invert(images["blank"])))


class Lookout:
    """Searches stored images for those that are worth comparing with the wanted ones."""

    def __init__(self, wanted: Mapping[str, Fingerprint]) -> None:
        self.wanted = {key: known for key, known in wanted.items() if known.descriptor == DESCRIPTOR}
        nowhere = {"home": "", "published": False, "width": 1, "height": 1, "pack": "", "offset": 0, "length": 0}
        images = pa.Table.from_pylist([{"key": key} | nowhere for key in self.wanted], IMAGES)
        codes = [
            {"key": key, "content": 1, "code": bytes.fromhex(code)}
            for key, known in self.wanted.items()
            for code in filter(None, (known.content, known.layout))
        ]
        self._index = codes and Index(EXHAUSTIVE, [entries_of(images, pa.Table.from_pylist(codes, CODES), EXHAUSTIVE)])

    def suspects(self, images: pa.Table, codes: pa.Table) -> dict[Image, list[str]]:
        """For rows of an IMAGES table, the keys of the nearest wanted images."""
        if not (self._index and images):
            return {}
        entries = entries_of(images, codes, EXHAUSTIVE)
        candidates = self._index.candidates(with_columns(entries, rank=pa.repeat(LAST_RANK, len(entries))))
        return {image: [other.key for other in others] for image, others in shortlists(entries, candidates).items()}

    def recognises(self, picture: Picture, keys: list[str]) -> bool:
        own = Fingerprint.of(picture)
        return any(own.resembles(self.wanted[key]) for key in keys)


def _distance(first: str | None, second: str | None) -> int | None:
    return (int(first, 16) ^ int(second, 16)).bit_count() if first and second else None
