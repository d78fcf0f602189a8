"""Staging packs: stored JPEGs laid end to end, so that later stages pass their address and never their bytes."""

import hashlib
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any, Self

import numpy as np
import pyarrow as pa

from pairloom.curation.core.blobs import NAME_LENGTH
from pairloom.curation.core.errors import RowFailure
from pairloom.curation.core.store import Store
from pairloom.curation.core.uploads import Upload
from pairloom.curation.images.prepare import prepare
from pairloom.curation.images.settings import ImageSettings

FOLDER = "staging/packs"
# Tables that say what became of each URL, and in which pack its image is.
DOWNLOADS = "staging/fetched"


def image_key(jpeg: bytes | memoryview) -> str:
    """Equal pixels are stored as equal bytes, so exact copies share a key whatever file they came in."""
    return hashlib.sha256(jpeg).hexdigest()[:NAME_LENGTH]


def failure_facts(failure: RowFailure) -> dict[str, Any]:
    width, height = failure.size or (None, None)
    return {"failure": failure.reason, "detail": failure.detail or None, "width": width, "height": height}


def read_jpegs(store: Store, images: pa.Table) -> list[bytes]:
    """The stored image of each row of a staged table, or of a table of samples."""
    return jpeg_column(store, images).to_pylist() if len(images) else []


def jpeg_column(store: Store, images: pa.Table) -> pa.LargeBinaryArray:
    """Each is checked against its key, so that damage is never trained on, or copied under a new checksum."""
    columns = images.column_names
    packs = images["pack" if "pack" in columns else "shard"].combine_chunks().dictionary_encode()
    paths = pa.DictionaryArray.from_arrays(packs.indices, list(map(pack_path, packs.dictionary.to_pylist())))
    jpegs = store.read_column(paths, images["offset"].to_numpy(), images["length"].to_numpy())
    keys = images["key" if "key" in columns else "sample"].to_pylist()
    content, bounds = memoryview(jpegs.buffers()[2]), np.frombuffer(jpegs.buffers()[1], np.int64).tolist()
    for row, (key, (start, end)) in enumerate(zip(keys, pairwise(bounds), strict=True)):
        if image_key(content[start:end]) != key:
            raise store.damaged(paths[row].as_py(), f"the image {key} does not match its checksum")
    return jpegs


def pack_path(pack: str) -> str:
    """A shard, which is named by its path, can stand in for a pack."""
    return pack if "/" in pack else f"{FOLDER}/{pack}.pack"


def stored_form(original: bytes, settings: ImageSettings) -> tuple[dict[str, Any], bytes]:
    """An image file's facts and stored JPEG, or the facts of its failure and nothing."""
    facts: dict[str, Any] = {"sha256": hashlib.sha256(original).hexdigest()}
    try:
        facts |= prepare(original, settings)._asdict()
    except RowFailure as failure:
        return facts | failure_facts(failure), b""
    jpeg = facts.pop("jpeg")
    return facts | {"key": image_key(jpeg), "length": len(jpeg)}, jpeg


class PackWriter:
    def __init__(self, store: Store) -> None:
        self._upload = Upload(store)
        self._offsets: dict[str, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._upload.__exit__()

    def add(self, key: str, jpeg: bytes) -> None:
        if key not in self._offsets:
            self._offsets[key] = self._upload.size
            self._upload.write(jpeg)

    def commit(self, rows: Sequence[dict[str, Any]], schema: pa.Schema) -> pa.Table:
        """Stores the pack, and returns the rows as a table in which each `key` has its address."""
        pack = PurePosixPath(self._upload.commit_by_content(FOLDER, ".pack").path).stem if self._offsets else None
        placed = [row | {"pack": pack, "offset": self._offsets[row["key"]]} if "key" in row else row for row in rows]
        return pa.Table.from_pylist(placed, schema)
