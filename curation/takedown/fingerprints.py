"""What is kept of a removed image, so that its copies are known again without its pixels."""

from collections.abc import Mapping
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset.schemas import IMAGES
from pairloom.curation.dedup.descriptor import DESCRIPTOR, describe, layout_code
from pairloom.curation.dedup.entries import CODES, Index, entries_of, shortlists
from pairloom.curation.dedup.groups import Image
from pairloom.curation.dedup.index import EXHAUSTIVE, LAST_RANK
from pairloom.curation.dedup.picture import MIN_CONTENT_SIDE, Picture
from pairloom.curation.dedup.style import Style
from pairloom.curation.dedup.windows import ORIENTATIONS
from pairloom.curation.takedown.blocks import block_signs, blocks_agree
from pairloom.curation.takedown.views import views_of

# How many bits two codes may differ by. Unrelated photographs are about 1,015 apart, and hardly ever under 750.
_PHOTO_BITS = 640
# Different pages, products and drawings come much nearer, so they are held to their layout and their blocks instead.
_LAYOUT_BITS = 64


class Fingerprint(BaseModel, frozen=True):
    descriptor: str = DESCRIPTOR
    content: str | None
    layout: str | None
    blocks: str | None = None
    views: tuple[str, ...] = ()
    """Content codes of a photograph's crops and tilts."""

    @classmethod
    def of(cls, picture: Picture, *, with_views: bool = False) -> Self:
        codes, is_photo = [code.hex() for code in describe(picture)], picture.style is Style.PHOTO
        views = views_of(picture) if with_views and is_photo else []
        return cls(
            content=None if picture.style is Style.SKETCH else codes[0],
            layout=None if is_photo else codes[-1],
            blocks=None if is_photo else block_signs(picture.grey).hex(),
            views=tuple(describe(view)[0].hex() for view in views if view.style is Style.PHOTO),
        )

    def distance(self, picture: Picture, its: "Fingerprint") -> int | None:
        """In bits, or None if the picture is too far to be a copy. `its` is the picture's own fingerprint."""
        if not (self.layout and its.layout):
            codes = filter(None, (self.content, *self.views))
            distances = [_distance(code, its.content) for code in codes if its.content]
            return min((bits for bits in distances if bits <= _PHOTO_BITS), default=None)
        # A sketch that is mirrored or turned is another drawing.
        for orientation in ORIENTATIONS if self.content else ORIENTATIONS[:1]:
            bits = _distance(self.layout, layout_code(orientation.apply(picture.rgb)).tobytes().hex())
            if bits <= _LAYOUT_BITS and (
                not self.blocks or blocks_agree(bytes.fromhex(self.blocks), orientation.apply(picture.grey))
            ):
                return bits
        return None


def describable(images: pa.Table) -> pa.Table:
    """The rows whose image has enough in it to have near copies."""
    large = pc.greater_equal(pc.min_element_wise(images["width"], images["height"]), MIN_CONTENT_SIDE)
    return images.filter(pc.and_(large, pc.invert(images["blank"])))


class FingerprintIndex:
    """Searches stored images for those that are worth comparing with the wanted ones."""

    def __init__(self, wanted: Mapping[str, Fingerprint]) -> None:
        self.wanted = {key: known for key, known in wanted.items() if known.descriptor == DESCRIPTOR}
        nowhere = {"home": "", "published": False, "width": 1, "height": 1, "pack": "", "offset": 0, "length": 0}
        images = pa.Table.from_pylist([{"key": key} | nowhere for key in self.wanted], IMAGES)
        codes = [
            {"key": key, "content": 1, "code": bytes.fromhex(code)}
            for key, known in self.wanted.items()
            for code in filter(None, (known.content, known.layout, *known.views))
        ]
        self._index = codes and Index(EXHAUSTIVE, [entries_of(images, pa.Table.from_pylist(codes, CODES), EXHAUSTIVE)])

    def candidates(self, images: pa.Table, codes: pa.Table) -> dict[Image, list[str]]:
        """For rows of an IMAGES table, the keys of the nearest wanted images."""
        if not (self._index and images):
            return {}
        entries = entries_of(images, codes, EXHAUSTIVE)
        candidates = self._index.candidates(with_columns(entries, rank=pa.repeat(LAST_RANK, len(entries))))
        return {image: [other.key for other in others] for image, others in shortlists(entries, candidates).items()}

    def resembled(self, picture: Picture, keys: list[str]) -> dict[str, int]:
        """Of these wanted images, those that the picture may be a copy of, with their distances."""
        own = Fingerprint.of(picture)
        return {key: bits for key in keys if (bits := self.wanted[key].distance(picture, own)) is not None}


def _distance(first: str, second: str) -> int:
    return (int(first, 16) ^ int(second, 16)).bit_count()
