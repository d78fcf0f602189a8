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
from pairloom.curation.dedup.index import RADII, Layout, Partition, worth_verifying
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


def entries_of(images: pa.Table, codes: pa.Table, layout: Layout, settled: pa.ChunkedArray | None = None) -> pa.Table:
    """One row for each code of the images: the fields of Image, `code`, `cell`, `reach` and `is_query`."""
    codes = with_keys(codes, images["key"])
    images = look_up(codes["key"], images, "key")
    pixels = images["width"].to_numpy().astype(np.int64) * images["height"].to_numpy()
    standings = np.where(images["published"].to_numpy(), Standing.PUBLISHED, Standing.NEW)
    if settled is not None:
        standings[pc.is_in(codes["key"], settled.combine_chunks()).to_numpy()] = Standing.SETTLED
    sizes = (pixels * codes["content"].to_numpy()).tolist()
    ranks = list(map(rank_of, standings.tolist(), sizes, codes["key"].to_pylist()))
    cells, reach = layout.place(_matrix(codes["code"]))
    entries = with_columns(images, pixels=pa.array(pixels), rank=pa.array(ranks, pa.int64())).select(Image._fields)
    is_query = pa.array(standings != Standing.SETTLED)
    return with_columns(entries, code=codes["code"], cell=pa.array(cells), reach=pa.array(reach), is_query=is_query)


class Index:
    """One partition's entries, ready to be searched."""

    def __init__(self, layout: Layout, entries: Iterable[pa.Table], partition: int = 0) -> None:
        members = pa.concat_tables(
            table.filter(table["cell"].to_numpy() % layout.partitions == partition) for table in entries
        ).combine_chunks()
        self._images = members.select(Image._fields)
        self.keys = members["key"].combine_chunks()
        ranks, cells = members["rank"].to_numpy(), members["cell"].to_numpy()
        self._partition = Partition(layout, _matrix(members["code"]), ranks, cells)

    def candidates(self, queries: pa.Table) -> pa.Table:
        """The members worth verifying, with their `distance`, and the `query` key, `query_home` and `query_code`."""
        found = self._partition.search(
            _matrix(queries["code"]), queries["rank"].to_numpy(), queries["reach"].to_numpy()
        )
        asked = queries.select(["key", "home", "code"]).take(found.query)
        # Enough of the code to tell an image's two apart.
        tags = _matrix(asked["code"]).view(np.int64)[:, 0]
        about = {"query": asked["key"], "query_home": asked["home"], "query_code": pa.array(tags)}
        return with_columns(self._images.take(found.member), distance=pa.array(found.distance), **about)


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
    """For each image, the best candidates of all partitions, nearest first. Images are in pack order."""
    rows = pc.index_in(candidates["query"], entries["key"].combine_chunks()).to_numpy()
    _, queries = np.unique(np.stack([rows, candidates["query_code"].to_numpy()]), axis=1, return_inverse=True)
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


def _matrix(codes: pa.ChunkedArray) -> np.ndarray:
    if not len(codes):
        return np.zeros((0, CODE_BYTES), np.uint8)
    array = codes.chunk(0) if codes.num_chunks == 1 else codes.combine_chunks()
    matrix = np.frombuffer(array.buffers()[1], np.uint8, len(array) * CODE_BYTES, array.offset * CODE_BYTES)
    return matrix.reshape(-1, CODE_BYTES)
