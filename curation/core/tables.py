"""Operations on Arrow tables that keep their row order."""

import zlib
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def with_columns(table: pa.Table, **columns: Any) -> pa.Table:
    """Adds or replaces columns. A list that replaces a column takes its type."""
    for name, values in columns.items():
        if (index := table.schema.get_field_index(name)) < 0:
            table = table.append_column(name, values)
        else:
            kind = table.schema.field(index).type
            table = table.set_column(index, name, pa.array(values, kind) if isinstance(values, list) else values)
    return table


def look_up(keys: pa.ChunkedArray, table: pa.Table, column: str) -> pa.Table:
    """For each key, the first row of `table` that has it in `column`, or nulls."""
    return table.take(pc.index_in(keys, table[column].combine_chunks()))


def run_starts(column: pa.ChunkedArray) -> np.ndarray:
    """Where each run of equal values begins."""
    if not len(column):
        return np.zeros(0, np.int64)
    values = column.combine_chunks()
    before, after = values[:-1], values[1:]
    differs = pc.coalesce(pc.not_equal(before, after), pc.xor(before.is_null(), after.is_null()))
    return np.flatnonzero(np.r_[True, differs.to_numpy(zero_copy_only=False)])


def run_numbers(column: pa.ChunkedArray) -> np.ndarray:
    """For each row, the number of the run of equal values that it is in."""
    starts = run_starts(column)
    return np.repeat(np.arange(len(starts)), np.diff(np.r_[starts, len(column)]))


def runs(column: pa.ChunkedArray) -> Iterator[range]:
    """The rows of each run of equal values."""
    return (range(start, stop) for start, stop in pairwise([*run_starts(column).tolist(), len(column)]))


def stable_hashes(strings: pa.ChunkedArray) -> np.ndarray:
    """The same in every process, unlike `hash`."""
    return np.fromiter(map(zlib.crc32, strings.cast(pa.binary()).to_pylist()), np.int64, len(strings))


def vector_column(vectors: np.ndarray) -> pa.FixedSizeListArray:
    return pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), vectors.shape[1])


def vector_matrix(column: pa.ChunkedArray | pa.Array) -> np.ndarray:
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return array.flatten().to_numpy().reshape(len(array), array.type.list_size)
