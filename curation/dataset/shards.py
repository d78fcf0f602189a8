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
from pairloom.curation.dataset.paths import SourcePaths

BLOCK = tarfile.BLOCKSIZE
# Large reads take few requests, while small pieces of tar stay in the processor's cache.
READ_BYTES, _BUILT_BYTES = 16 << 20, 4 << 20
_ENTRY_OVERHEAD = 5 * BLOCK
SIZE_DIGITS, _CHECKSUM_DIGITS = slice(124, 135), slice(148, 154)
_DRAW_DIGITS = 8
_PADDINGS = pa.array([bytes(length) for length in range(BLOCK)])


def write_shard(store: Store, samples: pa.Table, paths: SourcePaths) -> tuple[Blob, pa.Array]:
    """Copies the images from where `pack`, `offset` and `length` say. Gives the tar, and where each starts in it."""
    offsets = []
    with Upload(store, read_soon=False) as upload:
        for read in slices_of(samples, 0, READ_BYTES):
            with_pixels = read.append_column("jpeg", jpeg_column(store, read))
            for table in slices_of(with_pixels, _ENTRY_OVERHEAD, _BUILT_BYTES):
                batch = table.combine_chunks().to_batches()[0]
                contents = {"jpg": batch["jpeg"], "txt": _caption(batch), "json": as_json(batch, paths)}
                sizes = pc.binary_length(entries := members(batch["sample"], contents)).to_numpy().astype(np.int64)
                offsets.append(upload.size + sizes.cumsum() - sizes + BLOCK)
                upload.write(bytes_of(entries))
        upload.write(bytes(2 * BLOCK))
        return upload.commit_by_content("shards", ".tar"), pa.array(np.concatenate(offsets))


def slices_of(samples: pa.Table, overhead: int, size: int) -> Iterator[pa.Table]:
    numbers = (samples["length"].to_numpy() + overhead).cumsum() // size
    return (samples.slice(rows.start, len(rows)) for rows in runs(pa.chunked_array([numbers])))


def members(keys: pa.Array, contents: Mapping[str, pa.Array]) -> pa.Array:
    """For each key, its files as a tar holds them. `contents` is by suffix."""
    pieces = []
    for suffix, content in contents.items():
        sizes = pc.binary_length(content).to_numpy()
        pieces += [headers_of(keys, suffix, sizes), content.cast(pa.binary()), _PADDINGS.take(-sizes % BLOCK)]
    return pc.binary_join_element_wise(*pieces, b"")


def as_json(samples: pa.RecordBatch, paths: SourcePaths) -> pa.Array:
    """Without scores, so that embedding a dataset later changes no tar."""
    texts, lengths = samples["texts"].flatten(), pc.list_value_length(samples["texts"]).to_numpy()
    objects = _objects({name: _literals(texts.field(name)) for name in ("text", "lang", "kind")})
    listed = pc.binary_join(pa.ListArray.from_arrays(np.r_[0, lengths.cumsum()], objects), ",")
    extras = pa.array(
        [extra and to_json(json.loads(paths.without_folders(extra))) for extra in samples["extra"].to_pylist()],
        pa.string(),
    )
    fields = {
        "key": _literals(samples["sample"]),
        "texts": pc.binary_join_element_wise("[", listed, "]", ""),
        **{name: _literals(paths.short_column(samples[name])) for name in ("source", "origin")},
        **{name: _literals(samples[name]) for name in ("width", "height")},
        "id": _literals(paths.without_folders_in(samples["id"])),
        "extra": extras.fill_null("{}"),
    }
    if "regions" in samples.column_names:
        fields["regions"] = pa.array(map(to_json, samples["regions"].to_pylist()), pa.string())
    return _objects(fields)


def _caption(samples: pa.RecordBatch) -> pa.Array:
    """One of each sample's captions, drawn by its key, so that the shards have the dataset's mix of languages."""
    lists = samples["texts"]
    is_caption = pc.not_equal(lists.flatten().field("kind"), "ocr")
    counts = np.bincount(lists.value_parent_indices().filter(is_caption), minlength=len(samples))
    digits = pc.utf8_slice_codeunits(samples["sample"], 0, _DRAW_DIGITS)
    draws = pc.binary_join_element_wise("0x", digits, "").cast(pa.int64()).to_numpy()
    chosen = pa.array(counts.cumsum() - counts + draws % np.maximum(counts, 1), mask=counts == 0)
    return lists.flatten().field("text").filter(is_caption).take(chosen).fill_null("")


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


def headers_of(keys: pa.Array, suffix: str, sizes: np.ndarray) -> pa.Array:
    template = np.frombuffer(tarfile.TarInfo(f"{'0' * NAME_LENGTH}.{suffix}").tobuf(tarfile.USTAR_FORMAT), np.uint8)
    headers = np.tile(template, (len(keys), 1))
    headers[:, :NAME_LENGTH] = np.frombuffer(bytes_of(keys), np.uint8).reshape(-1, NAME_LENGTH)
    headers[:, SIZE_DIGITS] = _octal(sizes, SIZE_DIGITS)
    checksums = np.full(len(keys), int(template[_CHECKSUM_DIGITS].tobytes(), 8))
    for changed in (slice(NAME_LENGTH), SIZE_DIGITS):
        checksums += headers[:, changed].sum(axis=1, dtype=np.int64) - int(template[changed].sum())
    headers[:, _CHECKSUM_DIGITS] = _octal(checksums, _CHECKSUM_DIGITS)
    starts = np.arange(len(keys) + 1, dtype=np.int32) * BLOCK
    return pa.Array.from_buffers(pa.binary(), len(keys), [None, pa.py_buffer(starts), pa.py_buffer(headers)])


def _octal(numbers: np.ndarray, place: slice) -> np.ndarray:
    return (numbers[:, None] >> 3 * np.arange(place.stop - place.start)[::-1] & 7) + ord("0")


def bytes_of(values: pa.Array) -> memoryview:
    """All values, end to end."""
    _, starts, content = values.buffers()
    bounds = np.frombuffer(starts, np.int32)
    return memoryview(content)[bounds[values.offset] : bounds[values.offset + len(values)]]
