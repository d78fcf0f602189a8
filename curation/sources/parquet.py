"""Parquet tables, among them Hugging Face's image datasets."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.sources.guessing import JUDGED_TEXTS, checked_columns, spread
from pairloom.curation.sources.rows import Row, path_stamps
from pairloom.curation.sources.splitting import QUICK_ROWS, Piece, SourceFile, row_ranges

_BATCH_BYTES = 8 << 20
# Texts are sampled from this many rows, shared among this many row groups.
_SAMPLED_ROWS, _SAMPLED_GROUPS = 1 << 16, 4
_FIRST_ROWS = 32


def plan(file: SourceFile) -> Iterator[Piece]:
    with _opened(file) as table:
        names, facts = table.schema_arrow.names, table.metadata
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise PairloomError(f"{file.url} has several columns called {repeated[0]!r}: rename them")
        if facts.num_rows != sum(facts.row_group(group).num_rows for group in range(facts.num_row_groups)):
            raise pa.ArrowInvalid("its row groups do not add up to its rows")
        first_rows = (cells for _, cells in _rows(table, 0, min(_FIRST_ROWS, facts.num_rows), None))
        columns = checked_columns(names, first_rows, file)
        file.survey.is_whole &= not file.survey.is_quick or facts.num_rows <= QUICK_ROWS
        count = min(facts.num_rows, QUICK_ROWS) if file.survey.is_quick else facts.num_rows
        return row_ranges(count, holds_images=columns.holds_images)


def sample(file: SourceFile) -> Iterator[dict[str, Any]]:
    """The texts of rows from all over the file, read without its images."""
    columns = file.columns(file.survey.tables[file.path])
    with _opened(file) as table:
        wanted = [name for name in table.schema_arrow.names if name in (*columns.text_names, columns.lang)]
        groups = spread(range(table.metadata.num_row_groups), _SAMPLED_GROUPS) if wanted else []
        class_names = _class_names(table.schema_arrow)
        for group in groups:
            facts = table.metadata.row_group(group)
            chunks = map(facts.column, range(facts.num_columns))
            size = sum(
                chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema.split(".")[0] in wanted
            )
            count = min(_SAMPLED_ROWS, _BATCH_BYTES * facts.num_rows // max(size, 1)) // len(groups) + 1
            for batch in islice(table.iter_batches(count, [group], wanted, use_threads=False), 1):
                for row in spread(range(len(batch)), JUDGED_TEXTS // len(groups)):
                    yield _with_class_names(next(_as_dicts(batch[row : row + 1])), class_names)


def stamp(file: SourceFile, address: list[int]) -> Any:
    start, stop = address
    with _opened(file) as table:
        columns = file.columns(tuple(table.schema_arrow.names))
        images = [column.name for column in columns.images if not column.is_url]
        may_name_files = any(
            _lacks_bytes(table, group, name) for group, _ in _groups(table, start, stop) for name in images
        )
        wanted = list(filter(None, [*(column.name for column in columns.images), columns.url]))
        paths = path_stamps(_rows(table, start, stop, wanted), file) if may_name_files else []
        return file.volume.stamp(file.path), paths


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
                yield Row(number, _with_class_names(cells, class_names) if class_names else cells)
            first += len(batch)
            if first >= stop:
                break
        if first < end:
            raise pa.ArrowInvalid(f"it has no row {first + 1:,}")


def _with_class_names(cells: dict[str, Any], class_names: dict[str, dict[int, str]]) -> dict[str, Any]:
    return cells | {name: names.get(cells[name]) for name, names in class_names.items() if name in cells}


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
