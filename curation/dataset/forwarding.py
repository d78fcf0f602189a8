"""Where the bytes of a retired pack are now. Staged tables keep their addresses, and readers look them up here."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pairloom.curation.core.store import Store

FOLDER = "staging/forwarding"
# What no shard holds of each retired pack.
REMAINDERS = "staging/remainders"

# The pack's bytes in order, cut into pieces. Each now lies at `start` in `file`, which is null after a takedown.
# A piece in a shard is one image, with its `key` and its segment.
FORWARDING = pa.schema(
    [
        ("pack", pa.string()),
        ("offset", pa.int64()),
        ("length", pa.int64()),
        ("file", pa.string()),
        ("start", pa.int64()),
        ("key", pa.string()),
        ("home", pa.string()),
    ]
)
PLACES = ("offset", "length", "file", "start")


def forwarding_path(pack: str) -> str:
    return f"{FOLDER}/{pack}.parquet"


def read_forwarding(store: Store, pack: str, columns: Sequence[str] = FORWARDING.names) -> pa.Table | None:
    try:
        pieces = store.read_table(forwarding_path(pack), columns)
    except FileNotFoundError:
        return None
    if not pieces or pieces.column_names != list(columns):
        raise store.damaged(forwarding_path(pack), "it lacks rows or columns")
    return pieces


def forwarded(pieces: pa.Table, offsets: np.ndarray, lengths: np.ndarray) -> tuple[pa.ChunkedArray, np.ndarray]:
    """The file and the start of each of these ranges of the pack. The file is null if no piece holds the range."""
    rows = np.searchsorted(firsts := pieces["offset"].to_numpy(), offsets, "right") - 1
    within = offsets - firsts[rows]
    outside = within + lengths > pieces["length"].to_numpy()[rows]
    return pieces["file"].take(pa.array(rows, mask=outside)), pieces["start"].to_numpy()[rows] + within


def files_in(pieces: pa.Table) -> set[str]:
    return set(pieces["file"].drop_null().unique().to_pylist())


def files_of(store: Store, pack: str) -> set[str]:
    """Those that the pack's table leads to, if it has one."""
    return files_in(pieces) if (pieces := read_forwarding(store, pack, ["file"])) else set()


def is_remainder(file: str) -> bool:
    return file.startswith(f"{REMAINDERS}/")
