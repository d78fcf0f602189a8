"""JSON Lines: one object on each line."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.sources.columns import checked_columns
from pairloom.curation.sources.files import NotASource
from pairloom.curation.sources.lines import Lines, file_encoding, opened, pieces
from pairloom.curation.sources.records import MAX_ROW_LENGTH, row_too_long
from pairloom.curation.sources.rows import Row, content_stamp
from pairloom.curation.sources.splitting import Piece, SourceFile

_SAMPLE_ROWS = 200


def plan(file: SourceFile) -> Iterator[Piece]:
    encoding = file_encoding(file)
    with opened(file, encoding) as lines:
        first = islice(_filled(lines), _SAMPLE_ROWS)
        sample = [list(cells) if isinstance(cells, dict) else None for cells in map(parsed, first)]
    if sample.count(None) == len(sample):
        raise NotASource(f"{file.url} {'does not have a JSON object on each line' if sample else 'is empty'}")
    columns = checked_columns(dict.fromkeys(name for names in sample for name in names or ()), file.url, file.settings)
    with opened(file, encoding) as lines:
        yield from pieces(lines, _filled(lines), {"encoding": encoding}, holds_images=bool(columns.image))


def stamp(file: SourceFile, address: dict[str, Any]) -> str:
    return content_stamp(rows(file, address), file)


def rows(file: SourceFile, address: dict[str, Any]) -> Iterator[Row]:
    with opened(file, address["encoding"], address["mark"]) as lines:
        for line in islice(_filled(lines), address["rows"]):
            yield Row(lines.number, parsed(line))


def parsed(text: str) -> dict[str, Any] | RowFailure:
    if len(text) > MAX_ROW_LENGTH:
        return row_too_long()
    try:
        return as_cells(json.loads(text.strip().removesuffix(","), strict=False))
    except (ValueError, RecursionError) as error:
        return RowFailure("malformed_row", f"not JSON ({getattr(error, 'msg', error)}): {text.strip()[:200]}")


def as_cells(value: Any) -> dict[str, Any] | RowFailure:
    return value if isinstance(value, dict) else RowFailure("malformed_row", "not a JSON object")


def _filled(lines: Lines) -> Iterator[str]:
    # Brackets alone on a line: an array that was written with one object on each line.
    return (line for line in lines if line.strip() not in ("", "[", "]"))
