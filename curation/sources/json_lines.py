"""JSON Lines: one object on each line."""

import json
import math
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter
from typing import Any

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.sources.columns import missing_columns
from pairloom.curation.sources.files import NotASource
from pairloom.curation.sources.guessing import checked_columns
from pairloom.curation.sources.lines import Lines, file_encoding, opened, opened_at, pieces
from pairloom.curation.sources.records import MAX_ROW_LENGTH, row_too_long
from pairloom.curation.sources.rows import Row, content_stamp
from pairloom.curation.sources.splitting import Piece, SourceFile

_SAMPLE_ROWS = 200


def plan(file: SourceFile) -> Iterator[Piece]:
    encoding = file_encoding(file)
    first_rows = {"encoding": encoding, "mark": None, "after": 0, "last": math.inf}
    names = [
        list(cells) if isinstance(cells, dict) else None for _, cells in islice(rows(file, first_rows), _SAMPLE_ROWS)
    ]
    if names.count(None) == len(names):
        raise NotASource(f"{file.url} {'does not have a JSON object on each line' if names else 'is empty'}")
    sample = (cells for _, cells in islice(rows(file, first_rows), _SAMPLE_ROWS))
    columns = checked_columns((name for own in names for name in own or ()), sample, file)
    with opened(file, encoding) as lines:
        missing = [name for _, name in missing_columns(file.settings, file.survey.all_names)]
        walk, find_row = _watched(_filled(lines), missing, file), None if missing else attrgetter("number")
        yield from pieces(
            file, lines, walk, {"encoding": encoding}, holds_images=columns.holds_images, find_row=find_row
        )


def stamp(file: SourceFile, address: dict[str, Any]) -> str:
    return content_stamp(rows(file, address), file)


def rows(file: SourceFile, address: dict[str, Any]) -> Iterator[Row]:
    with opened_at(file, address) as lines:
        for line in _filled(lines):
            if lines.number > address["last"]:
                return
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


def _watched(lines: Iterator[str], missing: list[str], file: SourceFile) -> Iterator[str]:
    """A key that a setting names may be missing from the first rows."""
    for line in lines if missing else ():
        for name in missing:
            if f'"{name}"' in line and isinstance(cells := parsed(line), dict) and name in cells:
                file.survey.names[name] = None
        yield line
    yield from lines


def _filled(lines: Lines) -> Iterator[str]:
    # Brackets alone on a line: an array that was written with one object on each line.
    return (line for line in lines if line.strip() not in ("", "[", "]"))
