"""Reads a tar back, and compares it with the table of samples that lists it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from pairloom.curation.core.blobs import NAME_LENGTH
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.shards import BLOCK, READ_BYTES, SIZE_DIGITS, bytes_of, headers_of, slices_of
from pairloom.curation.dataset.sharing import text_names

_SUFFIX = slice(NAME_LENGTH, NAME_LENGTH + 8)
_TEXTS = pa.schema({"texts": pa.list_(pa.struct({"text": pa.string()}))})


def holds_images(store: Store, shard: str, samples: pa.Table) -> bool:
    """Whether the tar's JPEGs are just these, under their keys and where `offset` and `length` say."""
    found, starts = [np.empty((0, BLOCK), np.uint8)], [np.empty(0, np.int64)]
    with store.fs.open(store.path(shard)) as file:
        while content := file.read(READ_BYTES):
            blocks = np.frombuffer(content, np.uint8).reshape(-1, BLOCK)
            rows = np.flatnonzero(blocks[:, _SUFFIX].view("S8")[:, 0] == b".jpg")
            found.append(blocks[rows])
            starts.append(file.tell() - len(content) + (rows + 1) * BLOCK)
    samples = samples.sort_by("offset")
    expected = bytes_of(headers_of(samples["sample"].combine_chunks(), "jpg", samples["length"].to_numpy()))
    return np.array_equal(np.concatenate(starts), samples["offset"]) and np.concatenate(found).tobytes() == bytes(
        expected
    )


def stale_texts(store: Store, shard: str, samples: pa.Table) -> int:
    """How many of the tar's samples hold a text that the table does not give them. Its JPEGs must be in place."""
    samples = samples.sort_by("offset")
    starts = samples["offset"].to_numpy()
    # From the end of each JPEG to the next one's header: KEY.txt and KEY.json.
    ends = np.r_[starts[1:] - BLOCK, store.fs.size(store.path(shard))]
    starts = starts + _padded(samples["length"].to_numpy())
    tails = pa.table({"sample": samples["sample"], "offset": starts, "length": ends - starts})
    listed, stale = text_names(samples, ("text",)), set()
    for batch in slices_of(tails, 0, READ_BYTES):
        names = pa.repeat(shard, len(batch)).dictionary_encode()
        captions, objects = _two_members(
            store.read_column(names, batch["offset"].to_numpy(), batch["length"].to_numpy())
        )
        found = pa.concat_arrays(
            [
                text_names(batch.append_column("texts", _parsed(objects)["texts"]), ("text",)),
                pc.binary_join_element_wise(batch["sample"], captions, " ")
                .filter(pc.not_equal(captions, ""))
                .combine_chunks(),
            ]
        )
        stale |= {name.partition(" ")[0] for name in found.filter(pc.invert(pc.is_in(found, listed))).to_pylist()}
    return len(stale)


def _two_members(tails: pa.LargeBinaryArray) -> tuple[pa.Array, pa.Array]:
    content = np.frombuffer(tails.buffers()[2], np.uint8)
    headers, members = np.frombuffer(tails.buffers()[1], np.int64)[: len(tails)], []
    for _ in range(2):
        digits = content[headers[:, None] + np.arange(SIZE_DIGITS.start, SIZE_DIGITS.stop)] - ord("0")
        sizes = digits @ 8 ** np.arange(digits.shape[1], dtype=np.int64)[::-1]
        pieces = pa.LargeListViewArray.from_arrays(headers + BLOCK, sizes, pa.array(content)).flatten()
        bounds = pa.py_buffer((np.r_[0, sizes.cumsum()] + pieces.offset).astype(np.int32))
        members.append(pa.Array.from_buffers(pa.string(), len(tails), [None, bounds, pieces.buffers()[1]]))
        headers = headers + BLOCK + _padded(sizes)
    return members[0], members[1]


def _parsed(objects: pa.Array) -> pa.Table:
    lines = pc.binary_join(pa.ListArray.from_arrays([0, len(objects)], objects), "\n")[0].as_buffer()
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
    parsing = pyarrow.json.ParseOptions(explicit_schema=_TEXTS, unexpected_field_behavior="ignore")
    return pyarrow.json.read_json(pa.BufferReader(lines), reading, parsing)


def _padded(sizes: np.ndarray) -> np.ndarray:
    return sizes + -sizes % BLOCK
