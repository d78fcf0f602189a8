"""Telling what a file is, and which module reads it."""

import importlib
import posixpath
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pairloom.curation.sources.encoding import decoded
from pairloom.curation.sources.files import IMAGE_SIGNATURE, IMAGE_SUFFIXES, NotASource, suffix_of
from pairloom.curation.sources.splitting import SourceFile

# A kind is the name of its module, which has `plan`, `stamp`, and either `rows` (tables) or `read`.
TABLE_KINDS = ("parquet", "delimited", "json_lines", "documents")
_BY_SUFFIX = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), "delimited"),
    **dict.fromkeys((".jsonl", ".ndjson"), "json_lines"),
    **dict.fromkeys((".json", ".xlsx", ".xlsm"), "documents"),
    **dict.fromkeys((".tar", ".tgz"), "tars"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "pages"),
    **dict.fromkeys(IMAGE_SUFFIXES, "images"),
    ".warc": "warc",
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
    **dict.fromkeys((".bz2", ".xz", ".zst", ".7z", ".rar"), "unpack it, or compress it with gzip"),
}
_HEAD_BYTES = 1 << 16
KNOWN_KINDS = "images, CSV, TSV, JSON, JSON Lines, Parquet, .xlsx, URL lists, tars, WARC, HTML and folders of these"


class Planned(NamedTuple):
    kind: str
    path: str
    rows: int
    address: Any


def reader_of(kind: str) -> Any:
    """Imported on demand: a worker that reads Parquet does not wait for the HTML parser."""
    return importlib.import_module(f"pairloom.curation.sources.{kind}")


def kind_by_name(name: str) -> str | None:
    return _BY_SUFFIX.get(suffix_of(name.lower().removesuffix(".gz")))


def planned(file: SourceFile) -> Iterator[Planned]:
    kind = _kind_of(file)
    # Images and pages are read by their names in a folder, however many there are.
    path = posixpath.dirname(file.path) if kind in ("images", "pages") else file.path
    return (Planned(kind, path, *piece) for piece in reader_of(kind).plan(file))


def _kind_of(file: SourceFile) -> str:
    with file.volume.open(file.path) as stream:
        head = stream.read(_HEAD_BYTES)
    for kind, signature in _BY_CONTENT.items():
        if signature.match(head):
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
    if suffix_of(file.path) not in _ADVICE and "\0" not in text and "://" in text:
        return "delimited"
    advice = _ADVICE.get(suffix_of(file.path), f"sources are {KNOWN_KINDS}")
    raise NotASource(f"{file.url} is not a kind of file that pairloom reads: {advice}")
