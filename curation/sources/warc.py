"""WARC and WAT files: the images that their pages link to, taken from the archive itself when it has them."""

import io
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
from warcio.archiveiterator import WARCIterator
from warcio.bufferedreaders import BufferedReader, ChunkedDataReader
from warcio.exceptions import ArchiveLoadFailed
from warcio.limitreader import LimitReader
from warcio.recordloader import ArcWarcRecord

from pairloom.curation.core.errors import PairloomError, RowFailure
from pairloom.curation.sources.markup import MAX_PAGE_BYTES, page_records
from pairloom.curation.sources.opt_outs import page_opt_out
from pairloom.curation.sources.records import Record
from pairloom.curation.sources.splitting import QUICK_ROWS, Piece, SourceFile, archive_shares
from pairloom.curation.sources.wat import summary_records

MAX_HEADER_BYTES = 1 << 20
_TYPICAL_BYTES_PER_LINK = 2000
_SUMMARY = "a WAT summary"
_WARCIO_CODECS = {"gzip": "gzip", "x-gzip": "gzip", "deflate": "deflate"}
_ARROW_CODECS = {"br": "brotli", "zstd": "zstd"}


class Capture(NamedTuple):
    number: int
    url: str
    media_type: str
    headers: dict[str, str]
    entry: ArcWarcRecord


class _Rationed(LimitReader):
    """Its `limit` is set anew for each part of a record, because warcio reads headers of any length."""

    def tell(self) -> int:
        return self.stream.tell()


def plan(file: SourceFile) -> Iterator[Piece]:
    next(_captures(file), None)
    size = 0 if file.survey.is_quick else file.volume.size(file.path)
    shares = archive_shares(size)
    return (Piece(size // shares // _TYPICAL_BYTES_PER_LINK + 1, [share, shares]) for share in range(shares))


def stamp(file: SourceFile, address: list[int]) -> Any:
    return file.volume.stamp(file.path)


def read(file: SourceFile, address: list[int]) -> Iterator[Record]:
    share, shares = address
    records: list[Record] = []
    stored, pages = set(), 0
    for capture in _captures(file):
        if capture.media_type.startswith("image/"):
            stored.add(capture.url)
        elif capture.media_type == _SUMMARY or "html" in capture.media_type:
            source, is_ours = f"{file.url}#{capture.number}", pages % shares == share
            if is_ours and capture.media_type == _SUMMARY:
                records += summary_records(_body(capture, MAX_PAGE_BYTES + 1), source, capture.url, file.notes)
            elif is_ours:
                records += page_records(partial(_body, capture), source, capture.url, capture.headers)
            pages += 1
    file.notes.add("unused_files", "WARC files without pages", share == 0 and not pages)
    waiting = defaultdict(list)
    for record in records:
        if record.url in stored:
            waiting[record.url].append(record)
        else:
            yield record
    if waiting:
        yield from _with_stored_images(waiting, file)


def _with_stored_images(waiting: dict[Any, list[Record]], file: SourceFile) -> Iterator[Record]:
    for capture in _captures(file):
        if capture.media_type.startswith("image/") and capture.url in waiting:
            try:
                image, failure = _image(capture, file.settings.max_image_bytes), None
            except RowFailure as refusal:
                image, failure = None, refusal
            yield from (replace(record, url=None, image=image, failure=failure) for record in waiting.pop(capture.url))


def _image(capture: Capture, limit: int) -> bytes:
    if mark := page_opt_out(capture.headers):
        raise RowFailure("opted_out", f"the image is marked {mark}")
    if len(content := _body(capture, limit + 1)) > limit:
        raise RowFailure("too_large", f"over {limit:,} bytes")
    return content


def _body(capture: Capture, size: int) -> bytes:
    """At most `size` bytes. warcio's own way unpacks a chunk whole, and leaves Brotli and zstd packed."""
    if len(body := capture.entry.raw_stream.read(size)) == size:
        return body
    if "chunked" in capture.headers.get("transfer-encoding", "").lower():
        body = ChunkedDataReader(io.BytesIO(body)).read()
    if (codec := capture.headers.get("content-encoding", "").lower()) not in _ARROW_CODECS:
        return BufferedReader(io.BytesIO(body), decomp_type=_WARCIO_CODECS.get(codec)).read(size)
    try:
        return pa.input_stream(pa.py_buffer(body), _ARROW_CODECS[codec]).read(size)
    except OSError:
        raise RowFailure("corrupt_body", f"it is not the {codec} data that its header says") from None


def _headers(entry: ArcWarcRecord) -> dict[str, str]:
    lines = [(name.lower(), value) for name, value in (entry.http_headers or entry.rec_headers).headers]
    marks = ("x-robots-tag", "tdm-reservation")
    return dict(lines) | {mark: "\n".join(value for name, value in lines if name == mark) for mark in marks}


def _captures(file: SourceFile) -> Iterator[Capture]:
    """The successful responses and the summaries of pages, numbered among all of the archive's records."""
    with file.volume.open(file.path) as stream:
        try:
            entries = WARCIterator(rationed := _Rationed(stream, MAX_HEADER_BYTES))
            entries.reader.set_decomp(None)
            for number, entry in enumerate(entries, 1):
                if not rationed.limit:
                    raise ArchiveLoadFailed(f"record {number} has over {MAX_HEADER_BYTES:,} bytes of headers")
                if file.survey.is_quick and number > QUICK_ROWS:
                    file.survey.is_whole = False
                    return
                response, rationed.limit = entry.http_headers, sys.maxsize
                url = entry.rec_headers.get_header("WARC-Target-URI")
                if entry.rec_type == "metadata" and "json" in (entry.content_type or ""):
                    yield Capture(number, url, _SUMMARY, {}, entry)
                if entry.rec_type == "resource" or (
                    entry.rec_type == "response" and response and response.get_statuscode() == "200"
                ):
                    headers = _headers(entry)
                    media_type = headers.get("content-type", "text/html").lower()
                    yield Capture(number, url, media_type, headers, entry)
                # warcio takes a record that stops early, and a gzip stream that does, for the end of the archive.
                while entry.raw_stream.read(1 << 20):
                    pass
                if not entry.rec_headers.get_header("Content-Length") or entry.raw_stream.tell() < entry.length:
                    raise EOFError(f"it ends inside record {number}")
                rationed.limit = MAX_HEADER_BYTES
            if stream.read(1) or entries.offset < stream.tell():
                raise EOFError("it ends inside the headers of a record")
        except (ArchiveLoadFailed, AttributeError) as error:
            raise PairloomError(f"{file.url} is damaged or is not a WARC file: {str(error).strip()[:200]}") from None
