"""The log of what was trained on. It names each pair in a few bytes, and leaves the texts to the dataset."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pairloom.curation.core.blobs import NAME_LENGTH, Blob
from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import look_up, with_columns
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.dataset.schemas import conformed
from pairloom.curation.selection.choice import SCORES
from pairloom.curation.selection.marks import text_marks
from pairloom.curation.selection.samples import NO_TEXT, source_files

SELECTIONS = pa.schema(
    [
        ("step", pa.int64()),
        ("sample", pa.string()),
        ("text", pa.string()),
        ("lang", pa.string()),
        ("source", pa.string()),
        ("score", pa.float32()),
        ("reference_score", pa.float32()),
        ("student_loss", pa.float32()),
    ]
)
MARKED = SELECTIONS.append(pa.field("mark", pa.int32()))
_KEY_BYTES = NAME_LENGTH // 2
_SCORE_BITS = 4
_PARTS_AT_ONCE = 8


def stored_form(step: int, pairs: pa.Table) -> pa.Table:
    keys = pa.py_buffer(bytes.fromhex("".join(pairs["sample"].to_pylist())))
    columns = {
        "step": pa.repeat(step, len(pairs)),
        "key": pa.Array.from_buffers(pa.binary(_KEY_BYTES), len(pairs), [None, keys]),
        "mark": pairs["mark"],
    }
    return pa.table(columns | {name: _rounded(pairs[name]) for name in SCORES})


def compact_parquet(table: pa.Table) -> bytes:
    """Without all that a reader can do without, since a file may have few rows."""
    table = table.drop_columns([name for name in table.column_names if table[name].null_count == len(table)])
    encodings = {name: "BYTE_STREAM_SPLIT" for name in table.column_names if name in (*SCORES, "mark")}
    encodings["step"] = "DELTA_BINARY_PACKED"
    options = {"use_dictionary": False, "write_statistics": False, "store_schema": False, "compression": "zstd"}
    with pq.ParquetWriter(sink := pa.BufferOutputStream(), table.schema, column_encoding=encodings, **options) as file:
        file.write_table(table.combine_chunks())
        file.add_key_value_metadata(table.schema.metadata)
    return sink.getvalue().to_pybytes()


def marked(stored: pa.Table) -> pa.Table:
    """A file of the log with the MARKED columns. Those of format 1 hold their texts, and have no marks."""
    if "key" in stored.column_names:
        stored = with_columns(stored, sample=pa.array([key.hex() for key in stored["key"].to_pylist()], pa.string()))
        stored = stored.rename_columns([name.replace("live_", "reference_") for name in stored.column_names])
    return conformed(stored, MARKED)


def with_texts(log: pa.Table, datasets: Iterable[Dataset]) -> pa.Table:
    """From MARKED columns to those of SELECTIONS. What no dataset holds any longer stays null."""
    wanted = _as_bytes(log["sample"].filter(log["mark"].is_valid()).unique())
    wanted.sort()
    for dataset in datasets if len(wanted) else ():
        blobs = [part.samples for part in dataset.manifest.parts if part.samples]
        with ThreadPoolExecutor(_PARTS_AT_ONCE) as pool:
            pieces = list(pool.map(partial(_texts_of, wanted, dataset.store), blobs))
        if pieces:
            found = look_up(_names(log), pa.concat_tables(pieces), "name").drop_columns("name")
            log = with_columns(log, **{name: pc.coalesce(log[name], found[name]) for name in found.column_names})
    return log.select(SELECTIONS.names)


def _texts_of(wanted: np.ndarray, store: Store, blob: Blob) -> pa.Table:
    samples = store.read_checked_table(blob, ["sample", "source", "texts"])
    keys = _as_bytes(samples["sample"])
    samples = samples.filter(wanted[np.searchsorted(wanted, keys).clip(max=len(wanted) - 1)] == keys)
    lists = samples["texts"].combine_chunks()
    texts = pa.concat_arrays([lists.flatten(), pa.array([NO_TEXT] * len(samples), lists.type.value_type)])
    owners = samples.take(np.r_[lists.value_parent_indices().to_numpy(), : len(samples)].astype(np.int64))
    marks = np.r_[text_marks(lists), np.full(len(samples), NO_TEXT["mark"])]
    columns = {"name": _names(with_columns(owners, mark=pa.array(marks))), "source": source_files(owners["source"])}
    fields = {"text": "text", "lang": "lang", "reference_score": "score"}
    return pa.table(columns | {name: texts.field(field) for name, field in fields.items()})


def _names(pairs: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(pairs["sample"], pairs["mark"].cast(pa.string()), "")


def _as_bytes(keys: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return np.array(keys.to_pylist(), f"S{NAME_LENGTH}")


def _rounded(scores: pa.ChunkedArray) -> pa.Array:
    """To so few binary digits that about a byte of each is left once it is compressed."""
    fractions, exponents = np.frexp(scores.to_numpy())
    rounded = np.ldexp(np.round(fractions * 2**_SCORE_BITS), exponents - _SCORE_BITS)
    return pa.array(rounded, pa.float32(), mask=np.isnan(rounded))
