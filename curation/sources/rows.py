"""From a row of any table to a record."""

import json
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urljoin

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.credentials import without_password
from pairloom.curation.core.errors import RowFailure
from pairloom.curation.fetching.urls import MAX_URL_LENGTH
from pairloom.curation.sources.cells import as_captions, as_id, as_json, as_text
from pairloom.curation.sources.columns import Columns, columns_of
from pairloom.curation.sources.files import IMAGE_SIGNATURE, IMAGE_SUFFIXES, check_size, suffix_of
from pairloom.curation.sources.records import Record
from pairloom.curation.sources.splitting import SourceFile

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
    lang, kept = cells[columns.lang] if columns.lang else None, columns.extra
    for name in columns.texts:
        record.captions += (captions := as_captions(cell := cells[name], lang, name))
        if not captions and (cell if isinstance(cell, dict | list) else as_text(cell)):
            kept += (name,)
    if columns.id:
        record.id = as_id(cells[columns.id])
    if kept:
        record.extra = json.dumps({name: as_json(cells[name]) for name in kept}, ensure_ascii=False)


def shown(reference: str) -> str:
    """For an origin that may be of any length. A password goes first: cut in half, it would not be recognised."""
    return without_password(reference[:MAX_URL_LENGTH])[:_ORIGIN_SHOWN]


def link_to(record: Record, reference: str) -> None:
    if len(reference) <= MAX_URL_LENGTH and WEB_URL.match(reference):
        record.origin = record.url = reference
        return
    record.origin, scheme = shown(reference), _SCHEME.match(reference)
    if scheme and not scheme[0].lower().startswith("http"):
        raise RowFailure("unsupported_scheme", f"only HTTP and HTTPS are fetched, not {scheme[0]}")
    raise RowFailure("invalid_url", f"not an HTTP or HTTPS address of at most {MAX_URL_LENGTH:,} characters")


def _attach_image(record: Record, cells: Mapping[str, Any], columns: Columns, file: SourceFile) -> None:
    content, reference = _image_cell(cells, columns)
    url = as_text(cells[columns.url]) if columns.url else None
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
            record.origin = shown(reference)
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
        return content if isinstance(content, bytes) else None, as_text(cell.get("path") or cell.get("src"))
    return (cell, None) if isinstance(cell, bytes) else (None, as_text(cell))


def _is_fetched(reference: str, file: SourceFile) -> bool:
    # What a table on the web names goes through the fetcher and its guards, like any other address.
    return file.volume.is_web or reference[:6].lower().startswith(("http:", "https:", "data:"))
