"""WARC files: the images that their pages link to, taken from the archive itself when it has them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from warcio.archiveiterator import ArchiveIterator
from warcio.exceptions import ArchiveLoadFailed
from warcio.recordloader import ArcWarcRecord

from pairloom.curation.errors import PairloomError, RowFailure
from pairloom.curation.sources.markup import MAX_PAGE_BYTES, OPT_OUT, page_records
from pairloom.curation.sources.records import Record
from pairloom.curation.sources.splitting import Piece, SourceFile, archive_shares

_TYPICAL_BYTES_PER_LINK = 2000


class Capture(NamedTuple):
    number: int
    url: str
    media_type: str
    headers: dict[str, str]
    entry: ArcWarcRecord


def plan(file: SourceFile) -> Iterator[Piece]:
    next(_captures(file), None)
    size = file.volume.size(file.path)
    shares = archive_shares(size)
    return (Piece(size // shares // _TYPICAL_BYTES_PER_LINK + 1, [share, shares]) for share in range(shares))


def stamp(file: SourceFile, address: list[int]) -> Any:
    return file.volume.stamp(file.path)


def read(file: SourceFile, address: list[int]) -> Iterator[Record]:
    share, shares = address
    records: list[Record] = []
    stored, pages = set(), 0
    for number, url, media_type, headers, entry in _captures(file):
        if media_type.startswith("image/"):
            stored.add(url)
        elif "html" in media_type:
            if pages % shares == share:
                content = entry.content_stream().read(MAX_PAGE_BYTES + 1)
                records += page_records(content, f"{file.url}#{number}", url, headers)
            pages += 1
    waiting = defaultdict(list)
    for record in records:
        if record.url in stored:
            waiting[record.url].append(record)
        else:
            yield record
    if waiting:
        yield from _with_stored_images(waiting, file)


def _with_stored_images(waiting: dict[Any, list[Record]], file: SourceFile) -> Iterator[Record]:
    limit = file.settings.max_image_bytes
    for _, url, media_type, headers, entry in _captures(file):
        if media_type.startswith("image/") and url in waiting:
            content, failure = entry.content_stream().read(limit + 1), None
            if len(content) > limit:
                failure = RowFailure("too_large", f"over {limit:,} bytes")
            elif OPT_OUT.search(headers.get("x-robots-tag", "")):
                failure = RowFailure("opted_out", "the image is marked noai or noimageai")
            for record in waiting.pop(url):
                yield replace(record, url=None, image=None if failure else content, failure=failure)


def _captures(file: SourceFile) -> Iterator[Capture]:
    """The successful responses, numbered among all of the archive's records."""
    with file.volume.open(file.path) as stream:
        try:
            entries = ArchiveIterator(stream)
            for number, entry in enumerate(entries, 1):
                response = entry.http_headers
                if entry.rec_type == "resource" or (
                    entry.rec_type == "response" and response and response.get_statuscode() == "200"
                ):
                    headers = {name.lower(): value for name, value in (response or entry.rec_headers).headers}
                    media_type = headers.get("content-type", "text/html").lower()
                    yield Capture(number, entry.rec_headers.get_header("WARC-Target-URI"), media_type, headers, entry)
                # warcio takes a record that stops early, and a gzip stream that does, for the end of the archive.
                while entry.raw_stream.read(1 << 20):
                    pass
                if not entry.rec_headers.get_header("Content-Length") or entry.raw_stream.tell() < entry.length:
                    raise EOFError(f"it ends inside record {number}")
            if stream.read(1) or entries.offset < stream.tell():
                raise EOFError("it ends inside the headers of a record")
        except (ArchiveLoadFailed, AttributeError) as error:
            raise PairloomError(f"{file.url} is damaged or is not a WARC file: {str(error).strip()[:200]}") from None
