"""Staging packs: stored JPEGs laid end to end, so that later stages pass their address and never their bytes."""

import hashlib
from collections.abc import Sequence
from typing import Any, Self

import pyarrow as pa

from pairloom.curation.dataset.schemas import IMAGE_FACTS
from pairloom.curation.errors import RowFailure
from pairloom.curation.images.prepare import prepare
from pairloom.curation.images.settings import ImageSettings
from pairloom.curation.storage import NAME_LENGTH, Store, Upload

FOLDER = "staging/packs"


def image_key(jpeg: bytes) -> str:
    """Equal pixels are stored as equal bytes, so exact copies share a key whatever file they came in."""
    return hashlib.sha256(jpeg).hexdigest()[:NAME_LENGTH]


def failure_facts(failure: RowFailure) -> dict[str, Any]:
    width, height = failure.size or (None, None)
    return {"failure": failure.reason, "detail": failure.detail or None, "width": width, "height": height}


def read_jpegs(store: Store, images: pa.Table) -> list[bytes]:
    """The stored image of each row of a table with `pack`, `offset` and `length`."""
    packs, offsets, lengths = (images[name].to_pylist() for name in ("pack", "offset", "length"))
    return store.read_ranges(list(zip(map(pack_path, packs), offsets, lengths, strict=True)))


def pack_path(pack: str) -> str:
    return f"{FOLDER}/{pack}.pack"


class PackWriter:
    def __init__(self, store: Store, settings: ImageSettings) -> None:
        self._settings = settings
        self._upload = Upload(store)
        self._seen: dict[str, dict[str, Any]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._upload.__exit__()

    def add(self, original: bytes) -> dict[str, Any]:
        """Stores an image file and returns its facts, or those of its failure."""
        sha256 = hashlib.sha256(original).hexdigest()
        if sha256 not in self._seen:
            self._seen[sha256] = {"sha256": sha256} | self._store(original)
        return self._seen[sha256]

    def _store(self, original: bytes) -> dict[str, Any]:
        try:
            image = prepare(original, self._settings)
        except RowFailure as failure:
            return failure_facts(failure)
        offset = self._upload.size
        return {
            "key": image_key(image.jpeg),
            "width": image.width,
            "height": image.height,
            "blank": image.blank,
            "ocr": image.ocr,
            "offset": offset,
            "length": self._upload.write(image.jpeg),
        }

    def commit(self, facts: Sequence[dict[str, Any]]) -> pa.Table:
        """Stores the pack, and returns the facts as a table that names it."""
        pack = None
        if self._upload.size:
            pack = self._upload.commit_by_content(FOLDER, ".pack").path.removeprefix(f"{FOLDER}/").removesuffix(".pack")
        return pa.Table.from_pylist([row | {"pack": pack} if "key" in row else row for row in facts], IMAGE_FACTS)
