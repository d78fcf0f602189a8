"""From a row of any table to a record."""

import ast
import json
import math
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urljoin

from pairloom.curation.errors import RowFailure
from pairloom.curation.sources.columns import Columns, columns_of
from pairloom.curation.sources.files import IMAGE_SIGNATURE, IMAGE_SUFFIXES, check_size, suffix_of
from pairloom.curation.sources.records import Caption, Record
from pairloom.curation.sources.splitting import SourceFile
from pairloom.curation.storage import digest

MAX_URL_LENGTH = 8192
WEB_URL = re.compile(r"https?://[^/\s]", re.IGNORECASE)
_SCHEME = re.compile(r"([a-z][a-z0-9+.-]*)://|(data|file|blob|javascript|about|mailto|cid):", re.IGNORECASE)
_ORIGIN_SHOWN = 200


class Row(NamedTuple):
    place: int | str
    cells: Mapping[str, Any] | RowFailure


def records(rows: Iterable[Row], file: SourceFile) -> Iterator[Record]:
    table_url = file.url
    for place, cells in rows:
        source = f"{table_url}#{place}"
        record = Record(source=source, origin=source)
        if isinstance(cells, RowFailure):
            record.failure = cells
        else:
            columns = columns_of(tuple(cells), file.settings)
            describe(record, cells, columns)
            try:
                _attach_image(record, cells, columns, file)
            except RowFailure as failure:
                record.failure = failure
        yield record


def image_paths(rows: Iterable[Row], file: SourceFile) -> Iterator[str]:
    """The files that `records` would open."""
    for _, cells in rows:
        if not isinstance(cells, RowFailure):
            content, reference = _image_cell(cells, columns_of(tuple(cells), file.settings))
            if content is None and reference and not _is_fetched(reference, file):
                with suppress(RowFailure):
                    yield file.volume.resolve(reference, posixpath.dirname(file.path))


def content_stamp(rows: Iterable[Row], file: SourceFile) -> str:
    """Made from the rows themselves, so that editing one line of a list leaves its other splits done."""
    rows = list(rows)
    return digest(repr(rows), [file.volume.stamp(path) for path in image_paths(rows, file)])


def describe(record: Record, cells: Mapping[str, Any], columns: Columns) -> None:
    """Gives the record everything in the row but its image."""
    lang = _as_text(cells[columns.lang]) if columns.lang else None
    for name in columns.texts:
        record.captions += _captions(cells[name], lang, name.lower())
    if columns.id:
        record.id = _as_text(cells[columns.id])
    if columns.extra:
        extra = {name: _as_json(cells[name]) for name in columns.extra}
        record.extra = json.dumps(extra, ensure_ascii=False)


def checked_url(reference: str) -> str:
    if len(reference) <= MAX_URL_LENGTH and WEB_URL.match(reference):
        return reference
    scheme = _SCHEME.match(reference)
    if scheme and not scheme[0].lower().startswith("http"):
        raise RowFailure("unsupported_scheme", f"only HTTP and HTTPS are fetched, not {scheme[0]}")
    raise RowFailure("invalid_url", f"not an HTTP or HTTPS address of at most {MAX_URL_LENGTH:,} characters")


def link_to(record: Record, reference: str) -> None:
    record.origin = reference[:_ORIGIN_SHOWN]
    record.origin = record.url = checked_url(reference)


def _attach_image(record: Record, cells: Mapping[str, Any], columns: Columns, file: SourceFile) -> None:
    content, reference = _image_cell(cells, columns)
    url = _as_text(cells[columns.url]) if columns.url else None
    if content is not None:
        record.origin = reference or record.id or record.source
        check_size(len(content), file.settings.max_image_bytes)
        record.image = content
    elif reference and _is_fetched(reference, file):
        with suppress(ValueError):
            reference = (url or urljoin(file.url, reference)) if file.volume.is_web else reference
        link_to(record, reference)
    elif reference:
        try:
            record.origin = reference[:_ORIGIN_SHOWN]
            path = file.volume.resolve(reference, posixpath.dirname(file.path))
            record.origin = file.volume.url(path)
            record.image = _image_file(path, file)
        except RowFailure:
            # Beside a URL, a file name often says only what to call the download.
            if not (url and WEB_URL.match(url)):
                raise
            link_to(record, url)
    elif url:
        link_to(record, url)
    else:
        raise RowFailure("no_image", "the row names no image")


def _image_file(path: str, file: SourceFile) -> bytes:
    content = file.volume.content(path, file.settings.max_image_bytes)
    # Stopped here, so that not even the hash or the first bytes of some other file reach the ledger.
    if suffix_of(path) not in IMAGE_SUFFIXES and not IMAGE_SIGNATURE.match(content):
        raise RowFailure("not_an_image", "neither its name nor its bytes are those of an image")
    return content


def _image_cell(cells: Mapping[str, Any], columns: Columns) -> tuple[bytes | None, str | None]:
    cell = cells[columns.image] if columns.image else None
    if isinstance(cell, dict):  # Hugging Face's Image feature
        content = cell.get("bytes")
        return content if isinstance(content, bytes) else None, _as_text(cell.get("path") or cell.get("src"))
    return (cell, None) if isinstance(cell, bytes) else (None, _as_text(cell))


def _is_fetched(reference: str, file: SourceFile) -> bool:
    # What a table on the web names goes through the fetcher and its guards, like any other address.
    return file.volume.is_web or reference[:6].lower().startswith(("http:", "https:", "data:"))


def _captions(cell: Any, lang: str | None, column: str) -> list[Caption]:
    if isinstance(cell, str) and cell.startswith(("[{", '["', "['", "[]")):
        cell = _list_in(cell)
    captions = []
    for item in cell if isinstance(cell, list) else [cell]:
        own_lang = lang
        if isinstance(item, dict):
            fields = {name.lower(): value for name, value in item.items()}
            item = fields.get("text") or fields.get("caption") or fields.get("raw")
            own_lang = _as_text(fields.get("lang") or fields.get("language")) or lang
        # A number under "label" is the index of a class, not its name.
        if (text := _as_text(item)) and not (column == "label" and text.isdigit()):
            captions.append(Caption(text, own_lang, "label" if column == "label" else "caption"))
    return captions


def _list_in(cell: str) -> Any:
    """A CSV file holds a list as JSON or, from pandas, in Python's spelling. Anything else is a caption."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            if isinstance(items := parse(cell), list) and all(isinstance(item, str | dict) for item in items):
                return items
    return cell


def _as_text(cell: Any) -> str | None:
    if isinstance(cell, str):
        return cell.strip() or None
    if isinstance(cell, bytes):
        return cell.decode(errors="replace").strip() or None
    if isinstance(cell, float):  # Spreadsheets and pandas turn the id 12 into 12.0, and nothing into NaN.
        return None if math.isnan(cell) else str(int(cell) if cell.is_integer() else cell)
    return None if cell is None or isinstance(cell, dict | list) else str(cell)


def _as_json(cell: Any, depth: int = 32) -> Any:
    if cell is None or isinstance(cell, str | int):
        return cell
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else None
    if isinstance(cell, bytes):  # A mask or a second image would be copied into every ledger row.
        return cell.hex() if len(cell) <= 64 else f"({len(cell):,} bytes)"
    if isinstance(cell, dict):
        return {str(name): _as_json(value, depth - 1) for name, value in cell.items()} if depth else "(nested)"
    if isinstance(cell, list | tuple):
        return [_as_json(value, depth - 1) for value in cell] if depth else "(nested)"
    return str(cell)
