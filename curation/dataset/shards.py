"""WebDataset tars, built a column at a time: member by member, Python takes longer than the rest of publishing."""

import json
import tarfile
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import to_json

from pairloom.curation.core.blobs import NAME_LENGTH, Blob
from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import runs
from pairloom.curation.core.uploads import Upload
from pairloom.curation.dataset.packs import jpeg_column

_BLOCK = tarfile.BLOCKSIZE
# Large reads take few requests, while small pieces of tar stay in the processor's cache.
_READ_BYTES, _BUILT_BYTES = 16 << 20, 4 << 20
_ENTRY_OVERHEAD = 5 * _BLOCK
_SIZE_DIGITS, _CHECKSUM_DIGITS = slice(124, 135), slice(148, 154)
_SUFFIX = slice(NAME_LENGTH, NAME_LENGTH + 8)
_PADDINGS = pa.array([bytes(length) for length in range(_BLOCK)])


def write_shard(store: Store, samples: pa.Table) -> tuple[Blob, pa.Array]:
    """Copies the images from where `pack`, `offset` and `length` say. Gives the tar, and where each starts in it."""
    offsets = []
    with Upload(store, read_soon=False) as upload:
        for read in _batches(samples, 0, _READ_BYTES):
            with_pixels = read.append_column("jpeg", jpeg_column(store, read))
            for table in _batches(with_pixels, _ENTRY_OVERHEAD, _BUILT_BYTES):
                batch = table.combine_chunks().to_batches()[0]
                contents = {"jpg": batch["jpeg"], "txt": _caption(batch["texts"]), "json": as_json(batch)}
                sizes = pc.binary_length(entries := members(batch["sample"], contents)).to_numpy().astype(np.int64)
                offsets.append(upload.size + sizes.cumsum() - sizes + _BLOCK)
                upload.write(_bytes_of(entries))
        upload.write(bytes(2 * _BLOCK))
        return upload.commit_by_content("shards", ".tar"), pa.array(np.concatenate(offsets))


def holds_images(store: Store, shard: str, samples: pa.Table) -> bool:
    """Whether the tar's JPEGs are just these, under their keys and where `offset` and `length` say."""
    found, starts = [np.empty((0, _BLOCK), np.uint8)], [np.empty(0, np.int64)]
    with store.fs.open(store.path(shard)) as file:
        while content := file.read(_READ_BYTES):
            blocks = np.frombuffer(content, np.uint8).reshape(-1, _BLOCK)
            rows = np.flatnonzero(blocks[:, _SUFFIX].view("S8")[:, 0] == b".jpg")
            found.append(blocks[rows])
            starts.append(file.tell() - len(content) + (rows + 1) * _BLOCK)
    samples = samples.sort_by("offset")
    expected = _bytes_of(_headers(samples["sample"].combine_chunks(), "jpg", samples["length"].to_numpy()))
    return np.array_equal(np.concatenate(starts), samples["offset"]) and np.concatenate(found).tobytes() == bytes(
        expected
    )


def _batches(samples: pa.Table, overhead: int, size: int) -> Iterator[pa.Table]:
    numbers = (samples["length"].to_numpy() + overhead).cumsum() // size
    return (samples.slice(rows.start, len(rows)) for rows in runs(pa.chunked_array([numbers])))


def members(keys: pa.Array, contents: Mapping[str, pa.Array]) -> pa.Array:
    """For each key, its files as a tar holds them. `contents` is by suffix."""
    pieces = []
    for suffix, content in contents.items():
        sizes = pc.binary_length(content).to_numpy()
        pieces += [_headers(keys, suffix, sizes), content.cast(pa.binary()), _PADDINGS.take(-sizes % _BLOCK)]
    return pc.binary_join_element_wise(*pieces, b"")


def as_json(samples: pa.RecordBatch) -> pa.Array:
    """Without scores, so that embedding a dataset later changes no tar."""
    texts, lengths = samples["texts"].flatten(), pc.list_value_length(samples["texts"]).to_numpy()
    objects = _objects({name: _literals(texts.field(name)) for name in ("text", "lang", "kind")})
    listed = pc.binary_join(pa.ListArray.from_arrays(np.r_[0, lengths.cumsum()], objects), ",")
    extras = pa.array([extra and to_json(json.loads(extra)) for extra in samples["extra"].to_pylist()], pa.string())
    fields = {
        "key": _literals(samples["sample"]),
        "texts": pc.binary_join_element_wise("[", listed, "]", ""),
        **{name: _literals(samples[name]) for name in ("source", "origin", "width", "height", "id")},
        "extra": extras.fill_null("{}"),
    }
    if "regions" in samples.column_names:
        fields["regions"] = pa.array(map(to_json, samples["regions"].to_pylist()), pa.string())
    return _objects(fields)


def _caption(texts: pa.ListArray) -> pa.Array:
    first = pc.list_slice(texts, 0, 1, return_fixed_size_list=True).values
    return pc.if_else(pc.not_equal(first.field("kind"), "ocr"), first.field("text"), "").fill_null("")


def _objects(fields: Mapping[str, pa.Array]) -> pa.Array:
    labels = [f'{"," if index else "{"}"{name}":' for index, name in enumerate(fields)]
    pieces = [piece for pair in zip(labels, fields.values(), strict=True) for piece in pair]
    return pc.binary_join_element_wise(*pieces, "}", "")


def _literals(values: pa.Array) -> pa.Array:
    if not pa.types.is_string(values.type):
        return values.cast(pa.string()).fill_null("null")
    literals = pc.binary_join_element_wise('"', values, '"', "").fill_null("null")
    needs_escapes = pc.match_substring_regex(values, r'["\\\x00-\x1f]').fill_null(False)
    escaped = pa.array(map(to_json, values.filter(needs_escapes).to_pylist()), pa.string())
    return pc.replace_with_mask(literals, needs_escapes, escaped) if len(escaped) else literals


def _headers(keys: pa.Array, suffix: str, sizes: np.ndarray) -> pa.Array:
    template = np.frombuffer(tarfile.TarInfo(f"{'0' * NAME_LENGTH}.{suffix}").tobuf(tarfile.USTAR_FORMAT), np.uint8)
    headers = np.tile(template, (len(keys), 1))
    headers[:, :NAME_LENGTH] = np.frombuffer(_bytes_of(keys), np.uint8).reshape(-1, NAME_LENGTH)
    headers[:, _SIZE_DIGITS] = _octal(sizes, _SIZE_DIGITS)
    checksums = np.full(len(keys), int(template[_CHECKSUM_DIGITS].tobytes(), 8))
    for changed in (slice(NAME_LENGTH), _SIZE_DIGITS):
        checksums += headers[:, changed].sum(axis=1, dtype=np.int64) - int(template[changed].sum())
    headers[:, _CHECKSUM_DIGITS] = _octal(checksums, _CHECKSUM_DIGITS)
    starts = np.arange(len(keys) + 1, dtype=np.int32) * _BLOCK
    return pa.Array.from_buffers(pa.binary(), len(keys), [None, pa.py_buffer(starts), pa.py_buffer(headers)])


def _octal(numbers: np.ndarray, place: slice) -> np.ndarray:
    return (numbers[:, None] >> 3 * np.arange(place.stop - place.start)[::-1] & 7) + ord("0")


def _bytes_of(values: pa.Array) -> memoryview:
    """All values, end to end."""
    _, starts, content = values.buffers()
    bounds = np.frombuffer(starts, np.int32)
    return memoryview(content)[bounds[values.offset] : bounds[values.offset + len(values)]]
