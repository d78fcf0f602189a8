"""The index as tables: the codes that a dataset stores, and the entries that one search makes of them."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import look_up, with_columns
from pairloom.curation.dataset.packs import read_jpegs
from pairloom.curation.dedup.descriptor import CODE_BYTES, describe
from pairloom.curation.dedup.groups import PICTURES_IN_MEMORY, Image, Judge, Standing, rank_of
from pairloom.curation.dedup.index import RADII, RADIUS, Members, Neighbours, Scan, hamming, tags_of, worth_verifying
from pairloom.curation.dedup.picture import Picture
from pairloom.curation.dedup.settings import DedupSettings

# One row for each code, so one or two for an image. `content` is the share of the frame inside its borders.
CODES = pa.schema([("key", pa.string()), ("content", pa.float32()), ("code", pa.binary(CODE_BYTES))])
QUERY_BATCH = 50_000


def with_keys(table: pa.Table, keys: pa.ChunkedArray) -> pa.Table:
    return table.filter(pc.is_in(table["key"], keys.combine_chunks()))


def without_keys(table: pa.Table, keys: pa.ChunkedArray) -> pa.Table:
    return table.filter(pc.invert(pc.is_in(table["key"], keys.combine_chunks())))


def codes_of(store: Store, images: pa.Table, advance: Callable[[int], None]) -> pa.Table:
    """Describes the rows of an IMAGES table."""
    rows = []
    images = images.sort_by([("pack", "ascending"), ("offset", "ascending")])
    for start in range(0, len(images), PICTURES_IN_MEMORY):
        batch = images.slice(start, PICTURES_IN_MEMORY)
        for key, picture in zip(batch["key"].to_pylist(), map(Picture, read_jpegs(store, batch)), strict=True):
            content = picture.content.area / picture.frame.area
            rows += [{"key": key, "content": content, "code": code} for code in describe(picture)]
        advance(len(batch))
    return pa.Table.from_pylist(rows, CODES)


def entries_of(images: pa.Table, codes: pa.Table, scan: Scan, settled: pa.ChunkedArray | None = None) -> pa.Table:
    """One row for each code of the images: the fields of Image, `code`, its `scanned` bytes and `is_query`."""
    codes = with_keys(codes, images["key"])
    images = look_up(codes["key"], images, "key")
    pixels = images["width"].to_numpy().astype(np.int64) * images["height"].to_numpy()
    standings = np.where(images["published"].to_numpy(), Standing.PUBLISHED, Standing.NEW)
    if settled is not None:
        standings[pc.is_in(codes["key"], settled.combine_chunks()).to_numpy()] = Standing.SETTLED
    sizes = (pixels * codes["content"].to_numpy()).tolist()
    ranks = list(map(rank_of, standings.tolist(), sizes, codes["key"].to_pylist()))
    scanned = binary_column(scan.of(byte_matrix(codes["code"])))
    entries = with_columns(images, pixels=pa.array(pixels), rank=pa.array(ranks, pa.int64())).select(Image._fields)
    is_query = pa.array(standings != Standing.SETTLED)
    return with_columns(entries, code=codes["code"], scanned=scanned, is_query=is_query)


class Index:
    """Entries that fit in memory, ready to be compared with every query."""

    def __init__(self, scan: Scan, entries: Iterable[pa.Table]) -> None:
        members = pa.concat_tables(entries).combine_chunks()
        self._images, self._codes = members.select(Image._fields), byte_matrix(members["code"])
        self.keys, self._ranks = members["key"].combine_chunks(), members["rank"].to_numpy()
        self._members = Members(scan, byte_matrix(members["scanned"]), self._ranks)

    def candidates(self, queries: pa.Table) -> pa.Table:
        """The members worth verifying, with their `distance`, and the `query` key, `query_home` and `query_code`."""
        codes, pieces = byte_matrix(queries["code"]), []
        for pairs in self._members.shortlists(byte_matrix(queries["scanned"]), queries["rank"].to_numpy()):
            distances = hamming(codes[pairs.query], self._codes[pairs.member])
            pieces.append(pairs._replace(distance=distances).where(distances <= RADIUS))
        found = Neighbours.joined(pieces)
        found = found.where(worth_verifying(found.query, found.distance, self._ranks[found.member]))
        return candidates_table(queries, self._images, found)


def candidates_table(queries: pa.Table, members: pa.Table, found: Neighbours) -> pa.Table:
    asked, tags = queries.select(["key", "home"]).take(found.query), tags_of(byte_matrix(queries["scanned"]))
    about = {"query": asked["key"], "query_home": asked["home"], "query_code": pa.array(tags[found.query])}
    return with_columns(members.take(found.member), distance=pa.array(found.distance), **about)


def query_numbers(rows: np.ndarray, candidates: pa.Table) -> np.ndarray:
    """Numbers the codes that asked, given a number for each candidate's query image."""
    _, tags = np.unique(candidates["query_code"].to_numpy(), return_inverse=True)
    return rows.astype(np.int64) * len(candidates) + tags


def query_batches(entries: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Searching pays off in large batches, and a segment may be small."""
    pending: list[pa.Table] = []
    for table in entries:
        pending.append(table.filter(table["is_query"]))
        if sum(map(len, pending)) >= QUERY_BATCH:
            yield pa.concat_tables(pending)
            pending = []
    if pending:
        yield pa.concat_tables(pending)


def shortlists(entries: pa.Table, candidates: pa.Table) -> dict[Image, list[Image]]:
    """For each image, its best candidates, nearest first. Images are in pack order."""
    rows = pc.index_in(candidates["query"], entries["key"].combine_chunks()).to_numpy()
    queries = query_numbers(rows, candidates)
    distances, ranks = candidates["distance"].to_numpy(), candidates["rank"].to_numpy()
    kept = worth_verifying(queries, distances, ranks)
    # An image's two codes take turns, because the layout codes of look-alikes are all near.
    turns = np.arange(len(kept)) - np.searchsorted(queries[kept], queries[kept])
    kept = kept[np.lexsort((ranks[kept], distances[kept], turns))]
    found: dict[Image, dict[Image, None]] = {}
    for image, other in zip(_images(entries.take(rows[kept])), _images(candidates.take(kept)), strict=True):
        found.setdefault(image, {})[other] = None
    return {
        image: list(found[image])[: len(RADII)] for image in sorted(found, key=lambda image: (image.pack, image.offset))
    }


def jpegs_of(store: Store, images: Iterable[Image]) -> list[bytes]:
    return read_jpegs(store, pa.Table.from_pylist([image._asdict() for image in images]))


def judge_of(store: Store, settings: DedupSettings) -> Judge:
    return Judge(partial(jpegs_of, store), settings)


def _images(table: pa.Table) -> Iterator[Image]:
    return map(Image._make, zip(*(table[name].to_pylist() for name in Image._fields), strict=True))


def byte_matrix(column: pa.ChunkedArray) -> np.ndarray:
    """A column of binary values of one size, with a row for each."""
    width = column.type.byte_width
    if not len(column):
        return np.zeros((0, width), np.uint8)
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return np.frombuffer(array.buffers()[1], np.uint8, len(array) * width, array.offset * width).reshape(-1, width)


def binary_column(matrix: np.ndarray) -> pa.Array:
    content = pa.py_buffer(np.ascontiguousarray(matrix).ravel())
    return pa.Array.from_buffers(pa.binary(matrix.shape[1]), len(matrix), [None, content])
