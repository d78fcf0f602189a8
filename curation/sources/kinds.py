"""Telling what a file is, and which module reads it."""

import importlib
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from pairloom.curation.sources.columns import columns_of
from pairloom.curation.sources.encoding import decoded
from pairloom.curation.sources.files import IMAGE_SIGNATURE, IMAGE_SUFFIXES, NotASource, suffix_of
from pairloom.curation.sources.guessing import JUDGED_TEXTS, Cells, language_hints, partition_values, spread
from pairloom.curation.sources.image_cells import has_image_suffix
from pairloom.curation.sources.notes import Notes
from pairloom.curation.sources.splitting import Guesses, Piece, SourceFile
from pairloom.curation.sources.unpacking import PACKED_SUFFIX

# A kind is the name of its module, which has `plan`, `stamp`, and either `rows` (tables) or `read`.
TABLE_KINDS = ("parquet", "delimited", "json_lines", "documents")
_BY_SUFFIX = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), "delimited"),
    **dict.fromkeys((".jsonl", ".ndjson"), "json_lines"),
    **dict.fromkeys((".json", ".xlsx", ".xlsm"), "documents"),
    **dict.fromkeys((".tar", ".tgz", ".tbz2", ".txz", ".tzst"), "tars"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "pages"),
    **dict.fromkeys(IMAGE_SUFFIXES, "images"),
    **dict.fromkeys((".warc", ".wat"), "warc"),
}
_BY_CONTENT = {
    "parquet": re.compile(rb"PAR1"),
    "warc": re.compile(rb"WARC/\d"),
    "tars": re.compile(rb".{257}ustar(\0|  \0)", re.DOTALL),
    "images": IMAGE_SIGNATURE,
}
_PAGE = re.compile(r"<(!doctype html|html|head|body|!--)", re.IGNORECASE)
_ADVICE = {
    ".zip": "unpack it, or give it as zip://::FILE",
    **dict.fromkeys((".xls", ".ods", ".numbers"), "save it as .xlsx or CSV"),
    **dict.fromkeys((".7z", ".rar", ".lz4", ".snappy"), "unpack it, or compress it with gzip or zstd"),
    **dict.fromkeys((".arrow", ".feather", ".orc", ".avro"), "save it as Parquet"),
}
_HEAD_BYTES = 1 << 16
KNOWN_KINDS = (
    "images, CSV, TSV, JSON, JSON Lines, Parquet, .xlsx, URL lists, tars, WARC, WAT, HTML and folders of these"
)
# A text table is sampled at the start of this many splits. To reach one in a compressed file takes long.
_SAMPLED_SPLITS, _SAMPLED_PACKED_SPLITS, _SAMPLED_ROWS = 8, 3, 256


class Planned(NamedTuple):
    kind: str
    path: str
    rows: int
    address: Any
    guesses: Guesses


def reader_of(kind: str) -> Any:
    """Imported on demand: a worker that reads Parquet does not wait for the HTML parser."""
    return importlib.import_module(f"pairloom.curation.sources.{kind}")


def kind_by_name(name: str) -> str | None:
    return _BY_SUFFIX.get(suffix_of(PACKED_SUFFIX.sub("", name)))


def planned(file: SourceFile) -> list[Planned]:
    kind = _kind_of(file)
    if kind in TABLE_KINDS:
        return _planned_table(kind, file)
    # Images and pages are read by their names in a folder, however many there are.
    path = posixpath.dirname(file.path) if kind in ("images", "pages") else file.path
    return [Planned(kind, path, piece.rows, piece.address, Guesses()) for piece in reader_of(kind).plan(file)]


def kind_by_content(head: bytes) -> str | None:
    return next((kind for kind, signature in _BY_CONTENT.items() if signature.match(head)), None)


def _planned_table(kind: str, file: SourceFile) -> list[Planned]:
    constants = partition_values(file.path) | file.guesses.constants
    constants = {name: value for name, value in constants.items() if not columns_of((name,), file.settings).images}
    file = replace(file, guesses=replace(file.guesses, constants=constants))
    if pieces := list(reader_of(kind).plan(file)):
        if (columns := file.columns(file.survey.tables[file.path])).text_names:
            file.guesses.hints = language_hints(_sample(kind, pieces, file.noting(Notes())), file)
        elif columns.extra:
            file.notes.add("no_text_column", file.name)
    return [Planned(kind, file.path, piece.rows, piece.address, file.guesses) for piece in pieces]


def _sample(kind: str, pieces: list[Piece], file: SourceFile) -> Iterator[Cells]:
    """Rows from all over a table, which may be sorted by language."""
    if kind == "parquet":
        yield from reader_of(kind).sample(file)
        return
    is_packed = kind != "documents" and pieces[0].address["is_packed"]
    pieces = spread(pieces, _SAMPLED_PACKED_SPLITS if is_packed else _SAMPLED_SPLITS)
    for piece in pieces:
        wanted = set(spread(range(min(piece.rows, _SAMPLED_ROWS)), JUDGED_TEXTS // len(pieces)))
        first_rows = islice(reader_of(kind).rows(file, piece.address), _SAMPLED_ROWS)
        yield from (cells for index, (_, cells) in enumerate(first_rows) if index in wanted)


def _kind_of(file: SourceFile) -> str:
    with file.volume.open(file.path) as stream:
        head = stream.read(_HEAD_BYTES)
    if kind := kind_by_content(head):
        return kind
    named = kind_by_name(file.path)
    text = decoded(head, file.settings.encoding).lstrip()
    if named in (None, "documents", "json_lines", "delimited"):
        if re.match(r'\{\s*"[^\r\n]*\}[ \t]*[\r\n]\s*\{', text):
            return "json_lines"
        if re.match(r'\[\s*\{\s*"', text):
            return "documents"
        if text.startswith('{"') and named in (None, "delimited"):
            return "json_lines"
    if named:
        return named
    if _PAGE.match(text):
        return "pages"
    if (
        suffix_of(file.path) not in _ADVICE
        and "\0" not in text
        and ("://" in text or any(map(has_image_suffix, re.split("[\t,;|\r\n]", text))))
    ):
        return "delimited"
    advice = _ADVICE.get(suffix_of(file.path), f"sources are {KNOWN_KINDS}")
    raise NotASource(f"{file.url} is not a kind of file that pairloom reads: {advice}")
