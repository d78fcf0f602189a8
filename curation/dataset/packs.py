"""Staging packs: stored JPEGs laid end to end, so that later stages pass their address and never their bytes."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.blobs import NAME_LENGTH
from pairloom.curation.core.errors import PairloomError, RowFailure
from pairloom.curation.core.store import Store
from pairloom.curation.core.uploads import Upload
from pairloom.curation.dataset.forwarding import PLACES, forwarded, forwarding_path, read_forwarding
from pairloom.curation.images.prepare import prepare
from pairloom.curation.images.settings import ImageSettings

FOLDER = "staging/packs"
# Tables that say what became of each URL, and in which pack its image is.
DOWNLOADS = "staging/fetched"
# An empty file for each of those that no published version has in its index yet.
UNINDEXED = "staging/unindexed"
# Forwarding tables in a process's memory, of at most 0.6 MB each.
_TABLES_KEPT = 128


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
    keys = images["key" if "key" in images.column_names else "sample"].to_pylist()

    def checked(files: pa.DictionaryArray, starts: np.ndarray, lengths: np.ndarray) -> pa.LargeBinaryArray:
        jpegs = store.read_column(files, starts, lengths)
        content, bounds = memoryview(jpegs.buffers()[2]), np.frombuffer(jpegs.buffers()[1], np.int64).tolist()
        for row, (key, (start, end)) in enumerate(zip(keys, pairwise(bounds), strict=True)):
            if image_key(content[start:end]) != key:
                raise store.damaged(files[row].as_py(), f"the image {key} does not match its checksum")
        return jpegs

    return _read_following(store, images, checked)


def read_unchecked(store: Store, image: Mapping[str, Any]) -> bytes:
    """What lies at one row's address. A restored copy has the address of its survivor, and a key of its own."""
    address = pa.Table.from_pylist([{name: image[name] for name in ("pack", "offset", "length")}])
    return _read_following(store, address, store.read_column)[0].as_py()


def is_stored(store: Store, pack: str) -> bool:
    """Whether the pack is there, whole or retired."""
    # In this order, because the table is written before the pack is deleted.
    return store.exists(pack_path(pack)) or ("/" not in pack and store.exists(forwarding_path(pack)))


def is_readable(store: Store, images: pa.Table) -> pa.BooleanArray:
    """For each row with an address, whether the file that it leads to is there."""
    _pieces.cache_clear()
    files, _ = _places(store, images)
    present = [file for file in files.drop_null().unique().to_pylist() if store.exists(file)]
    return pc.is_in(files, pa.array(present, pa.string()))


def _read_following(
    store: Store, images: pa.Table, read: Callable[[pa.DictionaryArray, np.ndarray, np.ndarray], pa.LargeBinaryArray]
) -> pa.LargeBinaryArray:
    """Another job may retire a pack at any moment, so a failed read is tried again if its images have moved."""
    files, starts = _places(store, images)
    while True:
        try:
            if files.null_count:
                raise FileNotFoundError("an image has no place")
            return read(files.dictionary_encode(), starts, images["length"].to_numpy())
        except (OSError, PairloomError) as error:
            _pieces.cache_clear()
            tried, (files, starts) = (files, starts), _places(store, images)
            if files.equals(tried[0]) and np.array_equal(starts, tried[1]):
                if isinstance(error, FileNotFoundError) and "pack" in images.column_names:
                    _blame_forwarding(store, images["pack"], files)
                raise


def _places(store: Store, images: pa.Table) -> tuple[pa.StringArray, np.ndarray]:
    """The file that now holds each image, and where the image starts in it."""
    encoded = images["pack" if "pack" in images.column_names else "shard"].combine_chunks().dictionary_encode()
    names, numbers = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    files = pa.array(map(pack_path, names), pa.string()).take(numbers)
    starts = images["offset"].to_numpy()
    staged = [name for name in names if "/" not in name]
    tables = dict(zip(staged, store.for_each(partial(_pieces, store), staged), strict=True)) if staged else {}
    if not any(tables.values()):
        return files, starts
    order, lengths, starts = np.argsort(numbers, kind="stable"), images["length"].to_numpy(), starts.copy()
    found = []
    for name, rows in zip(names, np.split(order, np.bincount(numbers).cumsum()[:-1]), strict=True):
        if pieces := tables.get(name):
            its_files, starts[rows] = forwarded(pieces, starts[rows], lengths[rows])
            found.append(its_files.combine_chunks())
        else:
            found.append(files.take(rows))
    return pa.concat_arrays(found).take(np.argsort(order)), starts


@lru_cache(_TABLES_KEPT)
def _pieces(store: Store, pack: str) -> pa.Table | None:
    return None if store.exists(pack_path(pack)) else read_forwarding(store, pack, PLACES)


def _blame_forwarding(store: Store, packs: pa.ChunkedArray, files: pa.StringArray) -> None:
    """A job gives up the staged file that an error names."""
    for pack, file in dict.fromkeys(zip(packs.to_pylist(), files.to_pylist(), strict=True)):
        if file != pack_path(pack) and not (file and store.exists(file)):
            sign = f"it leads to {store.url(file)}, which is missing" if file else "it has no place for an image"
            raise store.damaged(forwarding_path(pack), sign) from None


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
