"""CSV, TSV and plain lists of URLs."""

import csv
import io
import posixpath
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.sources.files import NotASource
from pairloom.curation.sources.guessing import checked_columns
from pairloom.curation.sources.header import (
    SAMPLE_ROWS,
    Header,
    inferred_header,
    named_header,
    names_an_image,
    required_header,
)
from pairloom.curation.sources.image_cells import WEB_URL
from pairloom.curation.sources.lines import Lines, file_encoding, opened, opened_at, pieces
from pairloom.curation.sources.records import MAX_ROW_LENGTH, row_too_long
from pairloom.curation.sources.rows import Row, content_stamp
from pairloom.curation.sources.splitting import Piece, SourceFile

MAX_LINES_IN_ROW = 200
_DELIMITERS = "\t,;|"
_ADDRESS = re.compile(r"\S+")
_ADDRESS_IN_CSV = re.compile(r"[^\s,;|]+([,;|](?!http)[^\s/=.]*[/=.]\S+)?")
# How databases, data frames and spreadsheets write an empty cell. A class may really have one of the last names.
_DATABASE_NULL = "\\N"
_NO_VALUE = frozenset({_DATABASE_NULL, "NULL", "null", "(null)", "[NULL]", "NaN", "nan", "<NA>", "#N/A", "N/A", "n/a"})
_NO_VALUE_OR_WORD = _NO_VALUE | {"NA", "None"}
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_ESCAPED_IN_QUOTES = {'"': '""', "\\": "\\", "\n": "\n"}
_ESCAPED_IN_DUMP = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\"}


def plan(file: SourceFile) -> Iterator[Piece]:
    encoding = file_encoding(file)
    with opened(file, encoding) as lines:
        sample = [line[: csv.field_size_limit()] for line in islice(lines, SAMPLE_ROWS)]
    delimiter, header = _layout(sample, file)
    first_rows = header.cells(_grid(_shortened(sample), delimiter))
    columns = checked_columns(header.names, first_rows, file)
    is_dump = any(_DATABASE_NULL in cells.values() for cells in first_rows)
    layout = {"encoding": encoding, "delimiter": delimiter, "names": header.names, "is_dump": is_dump}
    with opened(file, encoding) as lines:
        for _ in range(header.skip):
            lines.read()
        walk, find_row = _split_rows(lines, layout, file), partial(_find_row, layout, file)
        yield from pieces(file, lines, walk, layout, holds_images=columns.holds_images, find_row=find_row)


def stamp(file: SourceFile, address: dict[str, Any]) -> str:
    return content_stamp(rows(file, address), file)


def rows(file: SourceFile, address: dict[str, Any]) -> Iterator[Row]:
    names, is_dump = address["names"], address["is_dump"]
    columns = file.columns(tuple(names))
    # Elsewhere `NA` may be Namibia, so the other columns are kept as they are.
    used = [*(column.name for column in columns.images), columns.url, columns.lang, columns.id, *columns.text_names]
    blanks = {name: _NO_VALUE if name.lower() == "label" else _NO_VALUE_OR_WORD for name in used if name}
    with opened_at(file, address) as lines:
        for number, line, values in _split_rows(lines, address, file):
            if number > address["last"]:
                return
            if isinstance(values, RowFailure):
                yield Row(number, values)
                continue
            cells: dict[str, Any] = dict(zip(names, values, strict=False))
            if is_dump or not _NO_VALUE_OR_WORD.isdisjoint(values):
                for name, cell in cells.items():
                    # Writers that mean the word put it in quotes.
                    if cell == _DATABASE_NULL or (cell in blanks.get(name, ()) and f'"{cell}"' not in line):
                        file.notes.add("no_value", cell)
                        cells[name] = None
                    elif is_dump and name in columns.text_names:
                        cells[name] = _unescaped(cell, _ESCAPED_IN_DUMP)
            yield Row(number, cells)


def _layout(sample: list[str], file: SourceFile) -> tuple[str, Header]:
    if not any(line.strip() for line in sample):
        raise NotASource(f"{file.url} is empty")
    if 4 * sample[0].count("\0") > len(sample[0]):
        raise NotASource(f"{file.url} is not text, or is UTF-16 without a mark: try --set source.encoding=utf-16-le")
    grids = {delimiter: [_grid([line], delimiter)[0] for line in sample] for delimiter in _DELIMITERS}
    headers = {delimiter: header for delimiter in grids if (header := named_header(grids[delimiter], file.settings))}
    if not headers:
        joined = _shortened(sample)
        for delimiter in "\t" if _is_plain_list(sample, file.path) else _DELIMITERS:
            if header := inferred_header(_grid(joined, delimiter)) or inferred_header(grids[delimiter]):
                headers[delimiter] = header
    if headers:
        delimiter = max(headers, key=lambda key: (len(headers[key].names), headers[key].evidence))
    else:
        delimiter = max(grids, key=lambda key: len(grids[key][0]))
    return delimiter, required_header(headers.get(delimiter), grids[delimiter][:3], file)


def _shortened(sample: list[str]) -> list[str]:
    """One open quote may make a single value of all these lines."""
    return [line[: csv.field_size_limit() // SAMPLE_ROWS] for line in sample]


def _is_plain_list(sample: list[str], path: str) -> bool:
    """Addresses may hold commas themselves. In a `.csv` file, what follows one must look like more of the address."""
    one_address = _ADDRESS_IN_CSV if ".csv" in posixpath.basename(path).lower() else _ADDRESS
    addresses = [line.strip() for line in sample if WEB_URL.match(line)]
    return 2 * sum(bool(one_address.fullmatch(line)) for line in addresses) > len(addresses)


def _grid(sample: list[str], delimiter: str) -> list[list[str]]:
    parsed = csv.reader(map(_as_standard, sample), delimiter=delimiter, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in parsed]


def _split_rows(
    lines: Lines, layout: dict[str, Any], file: SourceFile
) -> Iterator[tuple[int, str, list[str] | RowFailure]]:
    """Each row with its first line and that line's number, and with at least as many cells as the header."""
    delimiter, names = layout["delimiter"], layout["names"]
    width = len(names)
    image = names.index(file.columns(tuple(names)).reference)
    padding = f'{delimiter} \t\n"\x1a'
    for line in lines:
        number = lines.number
        if len(line) > MAX_ROW_LENGTH:
            yield number, line, row_too_long()
            continue
        if not line.strip(padding) or (width == 1 and line.startswith("#")):
            continue
        cells = line.rstrip("\n").split(delimiter)
        if '"' in line:
            cells = _quoted_cells(line, lines, delimiter, width, image) or cells
        if len(cells) > width and f"\\{delimiter}" in line:  # MySQL escapes a delimiter instead of quoting its cell.
            cells = [
                cell.replace(f"\\{delimiter}", delimiter)
                for cell in re.split(rf"(?<!\\)[{delimiter}]", line.rstrip("\n"))
            ]
        if len(cells) == width or _fits(cells, width, image):
            # Files that were joined with `cat` repeat their header.
            if cells != names:
                yield number, line, cells + [""] * (width - len(cells))
        else:
            detail = f"line {number} has {len(cells)} values for {width} columns: {line.strip()[:200]}"
            yield number, line, RowFailure("malformed_row", detail)


def _find_row(layout: dict[str, Any], file: SourceFile, lines: Lines) -> int | None:
    """A line after which a row begins, wherever the rows above began: one that no row could run past."""
    names, before = layout["names"], lines.number
    image, reach = names.index(file.columns(tuple(names)).reference), MAX_LINES_IN_ROW
    window = lines.take(MAX_LINES_IN_ROW)
    for count in range(1, 2 * MAX_LINES_IN_ROW):
        if '"' in "".join(window[count - 1 : count]) and len(window[count - 1]) <= MAX_ROW_LENGTH:
            window += lines.take(count + MAX_LINES_IN_ROW - len(window))
            (below := Lines(io.StringIO(), len(window))).put_back(window[count:])
            _quoted_cells(window[count - 1], below, layout["delimiter"], len(names), image)
            reach = max(reach, below.number)
        if count >= reach:
            return before + count if count <= len(window) else None
    return None


def _fits(cells: list[str], width: int, image: int) -> bool:
    """Editors trim empty cells from the end of a line, and spreadsheets add them."""
    if len(cells) < width:
        return image < len(cells) and names_an_image(cells[image])
    return not "".join(cells[width:]).strip()


def _quoted_cells(first: str, lines: Lines, delimiter: str, width: int, image: int) -> list[str] | None:
    """None if the quotes are part of the text: many lists are written without any quoting."""
    # Spark and MySQL write `\"` where the standard has `""`. The reading that closes the line's quotes comes first.
    spellings: list[Callable[[str], str]] = [str, _as_standard]
    if '\\"' in first and first.count('"') % 2 > _as_standard(first).count('"') % 2:
        spellings.reverse()
    for spell in spellings:
        if cells := _parsed_row(spell(first), lines, spell, delimiter, width, image):
            return cells
    return None


def _as_standard(line: str) -> str:
    return _unescaped(line, _ESCAPED_IN_QUOTES) if '\\"' in line else line


def _unescaped(text: str, meanings: dict[str, str]) -> str:
    return _ESCAPE.sub(lambda escape: meanings.get(escape[1], escape[0]), text)


def _parsed_row(
    first: str, lines: Lines, spell: Callable[[str], str], delimiter: str, width: int, image: int
) -> list[str] | None:
    taken: list[str] = []

    def has_image(line: str) -> bool:
        cells = line.split(delimiter)
        return image < len(cells) and names_an_image(cells[image]) and (len(cells) > 1 or width == 1)

    # The quote opens in the image cell, which may have an image on each line.
    lists_images = first.count('"') % 2 == 1 and first.rpartition('"')[0].count(delimiter) == image and has_image(first)

    def row_lines() -> Iterator[str]:
        # To a strict parser, spaces after the closing quote are an error.
        yield first if first.count('"') % 2 else first.rstrip(" \n")
        while len(taken) < MAX_LINES_IN_ROW:
            taken.append(line := lines.read())
            # A stray quote must not swallow the rows below it.
            if not line or (has_image(first) and has_image(line) and not lists_images):
                return
            yield spell(line)

    try:
        cells = next(csv.reader(row_lines(), delimiter=delimiter, skipinitialspace=True, strict=True))
        if len(cells) == width or (_fits(cells, width, image) and not lists_images):
            return cells
    except csv.Error:
        pass
    lines.put_back(taken)
    return None
