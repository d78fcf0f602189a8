"""Takes removed images and their texts out of tables, packs and reports."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.blobs import parquet_bytes
from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import with_columns
from pairloom.curation.core.uploads import Upload
from pairloom.curation.fetching.spellings import URL_COLUMNS
from pairloom.curation.takedown.removals import REASON, Removal

_EMPTIED = (
    "text",
    "ocr",
    "ocr_lang",
    "page_lang",
    "extra",
    "detail",
    "text_issue",
    "score",
    "sample",
    "copy",
    "earlier",
)
_COPY_BYTES = 16 << 20


def is_erased(table: pa.Table) -> pa.ChunkedArray:
    return pc.equal(table["failure" if "failure" in table.column_names else "reason"], REASON).fill_null(False)


def erased(table: pa.Table, rows: pa.ChunkedArray) -> pa.Table:
    """Records, fetch outcomes, pairs or a ledger, in which these rows say only where the image came from."""
    if not pc.any(rows).as_py():
        return table
    if "captions" in table.column_names:
        # A record without a `url` is not fetched.
        table = emptied(
            with_columns(table, captions=_without_words(table["captions"].combine_chunks(), rows)), rows, url=None
        )
    return emptied(table, rows, failure=REASON, verdict="dropped", reason=REASON)


def emptied(table: pa.Table, rows: pa.ChunkedArray, **replaced: str | None) -> pa.Table:
    """These rows lose their texts and extra columns, and take the given values."""
    values = dict.fromkeys(_EMPTIED) | {"lang": "und"} | replaced
    present = {name: pa.scalar(value, table[name].type) for name, value in values.items() if name in table.column_names}
    return with_columns(table, **{name: pc.if_else(rows, value, table[name]) for name, value in present.items()})


def _without_words(captions: pa.ListArray, rows: pa.ChunkedArray) -> pa.ListArray:
    """As many captions as before, because each is a row of the ledger."""
    flat = captions.flatten()
    texts = pc.if_else(rows.take(captions.value_parent_indices()).combine_chunks(), "", flat.field("text"))
    emptied = pa.StructArray.from_arrays([texts, *flat.flatten()[1:]], fields=list(flat.type))
    return pa.ListArray.from_arrays(pc.subtract(captions.offsets, captions.offsets[0]), emptied, captions.type)


def remove_rows(store: Store, name: str, table: pa.Table, rows: pa.ChunkedArray) -> None:
    """Rewrites a stored table under the same name, which other files may refer to."""
    if pc.any(rows).as_py():
        store.write(name, parquet_bytes(table.filter(pc.invert(rows))))


def blank_out(store: Store, name: str, ranges: Sequence[tuple[int, int]]) -> None:
    """Fills each (offset, length) with zeros, so that the other images keep their addresses."""
    if not any(piece.strip(b"\0") for piece in store.read_ranges([(name, *at) for at in ranges])):
        return
    with store.fs.open(store.path(name)) as file, Upload(store) as upload:
        while len(block := np.frombuffer(bytearray(file.read(_COPY_BYTES)), np.uint8)):
            for offset, length in ranges:
                block[max(0, offset - upload.size) : max(0, offset + length - upload.size)] = 0
            upload.write(block.data)
        upload.commit(name)


def with_earlier_examples(counted: Any, earlier: Any, removal: Removal) -> Any:
    """A report with new counts, and those of its earlier lists' entries that show nothing removed."""
    if isinstance(counted, dict):
        known = earlier if isinstance(earlier, dict) else {}
        return {name: with_earlier_examples(value, known.get(name), removal) for name, value in counted.items()}
    if isinstance(counted, list):
        return [entry for entry in earlier or [] if not _shows(entry, removal)]
    return counted


def shown_rows(value: Any) -> Iterator[dict[str, Any]]:
    """The pairs and images anywhere in a report."""
    if isinstance(value, dict) and "pack" in value:
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from shown_rows(inner)


def _shows(entry: Any, removal: Removal) -> bool:
    schema = pa.schema([(name, pa.string()) for name in ("key", *URL_COLUMNS)])
    return bool(pc.any(removal.covers(pa.Table.from_pylist(list(shown_rows(entry)), schema))).as_py())
