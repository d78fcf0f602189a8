"""Parquet tables, among them Hugging Face's image datasets."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.sources.columns import checked_columns, columns_of
from pairloom.curation.sources.rows import Row, image_paths
from pairloom.curation.sources.splitting import Piece, SourceFile, row_ranges

_BATCH_BYTES = 8 << 20


def plan(file: SourceFile) -> Iterator[Piece]:
    with _opened(file) as table:
        names, facts = table.schema_arrow.names, table.metadata
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise PairloomError(f"{file.url} has several columns called {repeated[0]!r}: rename them")
        if facts.num_rows != sum(facts.row_group(group).num_rows for group in range(facts.num_row_groups)):
            raise pa.ArrowInvalid("its row groups do not add up to its rows")
        columns = checked_columns(names, file.url, file.settings)
        return row_ranges(table.metadata.num_rows, holds_images=bool(columns.image))


def stamp(file: SourceFile, address: list[int]) -> Any:
    start, stop = address
    with _opened(file) as table:
        image = columns_of(tuple(table.schema_arrow.names), file.settings).image
        may_name_files = image and any(_lacks_bytes(table, group, image) for group, _ in _groups(table, start, stop))
        paths = image_paths(_rows(table, start, stop, [image]), file) if image and may_name_files else ()
        return file.volume.stamp(file.path), [file.volume.stamp(path) for path in paths]


def rows(file: SourceFile, address: list[int]) -> Iterator[Row]:
    start, stop = address
    with _opened(file) as table:
        yield from _rows(table, start, stop, None)


@contextmanager
def _opened(file: SourceFile) -> Iterator[pq.ParquetFile]:
    with file.volume.open(file.path) as stream:
        try:
            # Buffered, so that a row group larger than memory is read page by page.
            yield pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
        except (pa.ArrowException, UnicodeError) as error:
            raise PairloomError(f"{file.url} is cut short, damaged or not Parquet: {error}") from None


def _groups(table: pq.ParquetFile, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """The row groups that hold these rows, each with the number of its first row."""
    first, metadata = 0, table.metadata
    for group in range(metadata.num_row_groups):
        end = first + metadata.row_group(group).num_rows
        if first < stop and end > start:
            yield group, first
        first = end


def _rows(table: pq.ParquetFile, start: int, stop: int, columns: list[str] | None) -> Iterator[Row]:
    class_names = _class_names(table.schema_arrow)
    for group, first in _groups(table, start, stop):
        facts = table.metadata.row_group(group)
        batch_rows = min(max(_BATCH_BYTES * facts.num_rows // max(facts.total_byte_size, 1), 1), 4096)
        end = min(stop, first + facts.num_rows)
        for batch in table.iter_batches(batch_rows, [group], columns, use_threads=False):
            skipped = max(start - first, 0)
            wanted = batch[skipped : stop - first] if skipped < len(batch) else batch[:0]
            for number, cells in enumerate(_as_dicts(wanted), first + skipped + 1):
                for name, names in class_names.items():
                    if name in cells:
                        cells[name] = names.get(cells[name])
                yield Row(number, cells)
            first += len(batch)
            if first >= stop:
                break
        if first < end:
            raise pa.ArrowInvalid(f"it has no row {first + 1:,}")


def _as_dicts(batch: pa.RecordBatch) -> Iterator[dict[str, Any]]:
    names = batch.schema.names
    for values in zip(*map(_values, batch.columns), strict=True):
        yield dict(zip(names, values, strict=True))


def _values(column: pa.Array) -> list[Any]:
    """Writers let through strings that are not UTF-8 and dates that Python cannot hold; each costs only its cell."""
    try:
        return column.to_pylist()
    except (ValueError, OverflowError):
        if len(column) > 1:
            return _values(column[: len(column) // 2]) + _values(column[len(column) // 2 :])
        return [column[0].as_buffer().to_pybytes() if hasattr(column[0], "as_buffer") else None]


def _lacks_bytes(table: pq.ParquetFile, group: int, image: str) -> bool:
    """Whether a row may name a file instead of holding the image, told without reading the images."""
    if "binary" in str(kind := table.schema_arrow.field(image).type) and not pa.types.is_struct(kind):
        return False
    facts = table.metadata.row_group(group)
    for chunk in map(facts.column, range(facts.num_columns)):
        if chunk.path_in_schema == f"{image}.bytes" and chunk.statistics and chunk.statistics.has_null_count:
            return chunk.statistics.null_count > 0
    return True


def _class_names(schema: pa.Schema) -> dict[str, dict[int, str]]:
    """Hugging Face stores a ClassLabel as a number, and its names in the schema."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            column: {number: name.replace("_", " ") for number, name in enumerate(feature["names"])}
            for column, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    return {}
