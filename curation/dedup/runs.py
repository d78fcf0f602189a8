"""The stored index: for each partition a few runs, which are Parquet files of its members in order of cell.

A change is one more run, and runs of like size are merged. A takedown may rewrite a run without some rows. It then has
no statistics any more, and is read whole until it is next merged.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel, ValidationError

from pairloom.curation.core.errors import StoreUnavailable
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.schemas import conformed
from pairloom.curation.dedup.cells import Layout
from pairloom.curation.dedup.partitions import SCANNED_BYTES

# Raise it with anything that moves a code to other cells, or that changes what a run holds.
LAYOUT_VERSION = 2
FOLDER = "dedup/index"
# A row without `scanned` bytes is a tombstone: it cancels that image's rows in older runs.
RUN = pa.schema(
    [
        ("cell", pa.int16()),
        ("key", pa.string()),
        ("home", pa.string()),
        ("rank", pa.int64()),
        ("scanned", pa.binary(SCANNED_BYTES)),
    ]
)
# Each run has more than this many times the rows of the next.
GROWTH = 4
MIN_GROUP_ROWS = 256
_TAIL_BYTES = 8


class IndexRun(NamedTuple):
    path: str
    rows: int


class StoredIndex(BaseModel):
    """What a manifest records. The index holds the version's survivors, and nothing else."""

    version: int = LAYOUT_VERSION
    layout: Layout
    axes: str
    runs: list[list[IndexRun]]
    """For each partition, oldest first."""
    lists: list[list[IndexRun]] = []
    """The same survivors once each, in cell 0. A few images would read less here than in their thousands of cells."""
    waiting: list[str] = []
    """The segments that are only in the lists, until a job searches the cells."""

    def emptied(self) -> Self:
        """With the same cells, so that it gives the results that this one would have."""
        return type(self)(layout=self.layout, axes=self.axes, runs=[[]] * self.layout.partitions)

    @classmethod
    def from_record(cls, fields: dict[str, Any] | None) -> Self | None:
        try:
            index = cls.model_validate(fields)
        except ValidationError:
            return None
        return index if index.version == LAYOUT_VERSION else None


class DamagedRunError(Exception):
    """The index can be built again from the codes."""


def read_cells(store: Store, runs: Sequence[IndexRun], cells: np.ndarray | None) -> pa.Table:
    """The members of these cells, and perhaps of others. None stands for all."""
    return _without_tombstones(_combined([_read(store, run.path, cells) for run in runs]))


def with_change(
    store: Store, runs: Sequence[IndexRun], added: pa.Table | None, removed: pa.Table | None
) -> list[IndexRun]:
    """The runs of a partition that gains and loses these rows, which are `by_cell`."""
    tombstones = removed and removed.drop_columns("scanned")
    run = pa.concat_tables([RUN.empty_table(), *(conformed(rows, RUN) for rows in (added, tombstones) if rows)])
    kept = list(runs)
    while kept and kept[-1].rows <= GROWTH * len(run):
        run = _combined([_read(store, kept.pop().path, None), run])
    run = run if kept else _without_tombstones(run)
    return [*kept, IndexRun(_write(store, run), len(run))] if run else kept


def _combined(runs: Sequence[pa.Table]) -> pa.Table:
    """Oldest first. Tombstones stay, for the runs that are older still."""
    rows = RUN.empty_table()
    for run in runs:
        if rows and run["scanned"].null_count:
            cancelled = _images(run.filter(run["scanned"].is_null())).combine_chunks()
            rows = rows.filter(pc.invert(pc.is_in(_images(rows), cancelled)))
        rows = pa.concat_tables([rows, run])
    return rows


def _images(rows: pa.Table) -> pa.ChunkedArray:
    # An image can move to another segment, which removes and adds one key in one run.
    return pc.binary_join_element_wise(rows["key"], rows["home"], "/")


def _without_tombstones(rows: pa.Table) -> pa.Table:
    return rows.filter(rows["scanned"].is_valid()) if rows["scanned"].null_count else rows


def _write(store: Store, run: pa.Table) -> str:
    order = pc.sort_indices(run, [(name, "ascending") for name in RUN.names])
    cells, sink, start = run["cell"].take(order).to_numpy(), pa.BufferOutputStream(), 0
    # Codes do not compress.
    compression = dict.fromkeys(RUN.names, "zstd") | {"scanned": "none"}
    options = {"use_dictionary": False, "write_statistics": ["cell"], "write_page_checksum": True}
    run = run.combine_chunks()
    with pq.ParquetWriter(sink, RUN, compression=compression, **options) as writer:
        while start < len(run):
            stop = np.searchsorted(cells, cells[min(start + MIN_GROUP_ROWS, len(run)) - 1], side="right")
            writer.write_table(run.take(order[start:stop]))
            start = int(stop)
    return store.put(FOLDER, ".parquet", sink.getvalue().to_pybytes()).path


def _read(store: Store, path: str, cells: np.ndarray | None) -> pa.Table:
    if not store.exists(path):
        raise DamagedRunError(path)
    size = store.fs.size(store.path(path))
    try:
        if cells is None:
            return _opened(store.read(path)).read(use_threads=False).cast(RUN)
        # The file, with only the parts that are needed filled in. The others take no memory.
        content = np.zeros(size, np.uint8)

        def fill(spans: list[tuple[int, int]]) -> None:
            if not all(0 <= start < stop <= size for start, stop in spans):
                raise DamagedRunError(path)
            pieces = store.read_ranges([(path, start, stop - start) for start, stop in spans])
            for (start, stop), piece in zip(spans, pieces, strict=True):
                content[start:stop] = np.frombuffer(piece, np.uint8)

        fill([(size - _TAIL_BYTES, size)])
        fill([(size - _TAIL_BYTES - int.from_bytes(content[-_TAIL_BYTES:][:4], "little"), size)])
        file = _opened(content)
        groups = {n: file.metadata.row_group(n) for n in range(file.num_row_groups)}
        groups = {n: group for n, group in groups.items() if group.num_rows and _may_hold(group, cells)}
        fill([_span(group) for group in groups.values()])
        return file.read_row_groups(list(groups), use_threads=False).cast(RUN)
    except (ValueError, OSError, pa.ArrowNotImplementedError) as error:
        # A disk or a network that fails is no reason to build the index again. Arrow's own errors have no number.
        if getattr(error, "errno", None) or isinstance(error, StoreUnavailable):
            raise
        raise DamagedRunError(path) from error


def _opened(content: bytes | np.ndarray) -> pq.ParquetFile:
    return pq.ParquetFile(pa.BufferReader(pa.py_buffer(content)), pre_buffer=False, page_checksum_verification=True)


def _may_hold(group: pq.RowGroupMetaData, cells: np.ndarray) -> bool:
    held = group.column(0).statistics
    if held is None or not held.has_min_max:
        return True
    return bool(((held.min <= cells) & (cells <= held.max)).any())


def _span(group: pq.RowGroupMetaData) -> tuple[int, int]:
    last = group.column(group.num_columns - 1)
    return group.column(0).data_page_offset, last.data_page_offset + last.total_compressed_size
