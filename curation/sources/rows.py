"""From a row of any table to its records, one for each image."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urljoin

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.credentials import without_password
from pairloom.curation.core.errors import RowFailure
from pairloom.curation.fetching.urls import MAX_URL_LENGTH
from pairloom.curation.sources.cells import as_captions, as_text
from pairloom.curation.sources.columns import Columns, ImageColumn
from pairloom.curation.sources.files import IMAGE_SIGNATURE, IMAGE_SUFFIXES, check_size, suffix_of
from pairloom.curation.sources.finding import FoundFile, found_file
from pairloom.curation.sources.image_cells import WEB_URL, CellImage, cell_images
from pairloom.curation.sources.records import MAX_ROW_LENGTH, Record, row_too_long
from pairloom.curation.sources.row_texts import RowTexts
from pairloom.curation.sources.splitting import SourceFile
from pairloom.curation.text.captions import Caption

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]*)://|(data|file|blob|javascript|about|mailto|cid):", re.IGNORECASE)
# Where an image stands in a text that was written for a language model.
_IMAGE_TOKEN = re.compile(r"<\|?(?:__\w+__)?image\|?>")
_ORIGIN_SHOWN = 200
_MAX_LAYOUTS = 256
# Each image of a row gets a copy of the rest, and the copies may come to this many times the longest row.
_MAX_COPIED_ROWS = 16


class Row(NamedTuple):
    place: int | str
    cells: Mapping[str, Any] | RowFailure


_RowImages = list[tuple[ImageColumn, CellImage | None]]


def records(rows: Iterable[Row], file: SourceFile) -> Iterator[Record]:
    table_url, constants = file.url, file.guesses.constants
    layouts: dict[tuple[str, ...], RowTexts] = {}
    for place, cells in rows:
        source = f"{table_url}#{place}"
        record = Record(source=source, origin=source)
        if isinstance(cells, RowFailure):
            record.failure = cells
            yield record
            continue
        cells = {**constants, **cells} if constants else cells
        if not (texts := layouts.get(names := tuple(cells))):
            if len(layouts) >= _MAX_LAYOUTS:
                layouts.popitem()[1].add_to(file.notes)
            texts = layouts[names] = RowTexts(file.columns(names), file.guesses.hints)
        by_column = texts.describe(record, cells)
        images, url = _row_images(cells, texts.columns, file)
        if len(images) == 1:
            yield _with_image(record, *images[0], url, file)
        else:
            yield from _for_each_image(record, images, url, by_column, texts.columns, file)
    for texts in layouts.values():
        texts.add_to(file.notes)


def image_paths(rows: Iterable[Row], file: SourceFile, is_there: Callable[[str], Any]) -> Iterator[str]:
    """The files that `records` would open."""
    names, columns = None, None
    for _, cells in rows:
        if isinstance(cells, RowFailure):
            continue
        if not columns or names != tuple(cells):
            names = tuple(cells)
            columns = file.columns(names)
        images, url = _row_images(cells, columns, file) if columns.holds_images else ([], None)
        for column, image in images:
            reference = image.reference if image and image.content is None and not column.is_url else None
            if reference and not _is_fetched(reference, file):
                with suppress(RowFailure):
                    path = file.volume.resolve(reference, posixpath.dirname(file.path))
                    found = None if is_there(path) else _elsewhere(reference, path, url, file)
                    yield found.path if found else path
            url = None


def path_stamps(rows: Iterable[Row], file: SourceFile) -> list[Any]:
    stamp = cache(file.volume.stamp)
    return [(path, stamp(path)) for path in image_paths(rows, file, stamp)]


def content_stamp(rows: Iterable[Row], file: SourceFile) -> str:
    """Made from the rows themselves, so that editing one line of a list leaves its other splits done."""
    rows = list(rows)
    return digest(repr(rows), path_stamps(rows, file))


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


def _row_images(cells: Mapping[str, Any], columns: Columns, file: SourceFile) -> tuple[_RowImages, str | None]:
    """And the address that stands in for the first of them."""
    images: _RowImages = []
    url = None
    for column in columns.images:
        found = cell_images(cell := cells[column.name])
        if len(found) > 1 and isinstance(cell, str) and not column.is_url and _is_one_file(cell, file):
            found = [CellImage(None, cell.strip())]
        if columns.url and column is columns.images[0]:
            addresses = cell_images(cells[columns.url])
            if not any(found):
                column, found = column._replace(is_url=True), addresses
            elif len(addresses) == 1 and addresses[0]:
                url = addresses[0].reference
        images += [(column, image) for image in found]
    return images, url


def _is_one_file(cell: str, file: SourceFile) -> bool:
    """A file may well be called `a.jpg copy.jpg`."""
    with suppress(RowFailure):
        if not _is_fetched(cell, file):
            return bool(file.volume.stamp(file.volume.resolve(cell.strip(), posixpath.dirname(file.path))))
    return False


def _for_each_image(
    row: Record,
    images: _RowImages,
    url: str | None,
    by_column: dict[str, list[Caption]],
    columns: Columns,
    file: SourceFile,
) -> Iterator[Record]:
    present = [index for index, (_, image) in enumerate(images) if image]
    if not present or len(present) * row.ledger_length > _MAX_COPIED_ROWS * MAX_ROW_LENGTH:
        row.failure = row_too_long() if present else RowFailure("no_image", "the row names no image")
        yield row
        return
    shares = _shared_out(by_column, images, columns) if len(present) > 1 else None
    if len(present) > 1:
        file.notes.add("several_images", "with a text for each" if shares else "with the same texts for all")
    for number, index in enumerate(present, 1):
        source = f"{row.source}/{number}" if len(present) > 1 else row.source
        record = replace(row, source=source, origin=source, captions=shares[index] if shares else list(row.captions))
        record.id, row_id = None if len(present) > 1 else row.id, row.id
        # An image without a name of its own would otherwise have the row's id as its origin, like the others.
        _with_image(record, *images[index], url if index == 0 else None, file).id = row_id
        yield record


def _shared_out(
    by_column: dict[str, list[Caption]], images: _RowImages, columns: Columns
) -> list[list[Caption]] | None:
    """Each image's captions, if the row says which goes with which: `caption_2` with `image_2`, or lists in step."""
    numbers = {column.name: column.number for choice in columns.texts for column in choice.all + choice.others}
    image_numbers = {column.number for column in columns.images} - {None}
    shares: list[list[Caption]] = [[] for _ in images]
    is_shared_out = False
    for name, captions in by_column.items():
        captions = _cut_at_images(captions, len(images))
        is_numbered = numbers.get(name) in image_numbers
        is_in_step = len(captions) == len(images) and len({caption.lang for caption in captions}) == 1
        is_shared_out |= is_numbered or is_in_step
        for index, (column, _) in enumerate(images):
            if is_numbered:
                shares[index] += captions if column.number == numbers[name] else []
            else:
                shares[index] += captions[index : index + 1] if is_in_step else captions
    return shares if is_shared_out else None


def _cut_at_images(captions: list[Caption], count: int) -> list[Caption]:
    """`<image> A dog <image> A cat` has a caption for each of two images."""
    before, *pieces = _IMAGE_TOKEN.split(captions[0].text)
    if len(captions) > 1 or before.strip() or len(pieces) != count or not all(map(str.strip, pieces)):
        return captions
    return [captions[0]._replace(text=piece) for piece in pieces]


def _with_image(
    record: Record, column: ImageColumn, image: CellImage | None, url: str | None, file: SourceFile
) -> Record:
    try:
        if not image:
            raise RowFailure("no_image", "the row names no image")
        if image.alt:
            record.captions += as_captions(image.alt, None, "alt")
        if column.is_url:
            link_to(record, image.reference or as_text(image.content) or "")
        else:
            _attach_image(record, image, url, file)
    except RowFailure as failure:
        record.failure = failure
    return record


def _attach_image(record: Record, image: CellImage, url: str | None, file: SourceFile) -> None:
    reference = image.reference or ""
    if image.content is not None:
        record.origin = reference or record.id or record.source
        check_size(len(image.content), file.settings.max_image_bytes)
        record.image = image.content
    elif _is_fetched(reference, file):
        with suppress(ValueError):
            reference = (url or urljoin(file.url, reference)) if file.volume.is_web else reference
        link_to(record, reference)
    else:
        try:
            _attach_file(record, reference, url, file)
        except RowFailure:
            # Beside a URL, a file name often says only what to call the download.
            if not (url and WEB_URL.match(url)):
                raise
            link_to(record, url)


def _attach_file(record: Record, reference: str, url: str | None, file: SourceFile) -> None:
    record.origin = shown(reference)
    path = file.volume.resolve(reference, posixpath.dirname(file.path))
    try:
        _attach_content(record, path, file)
    except RowFailure as failure:
        if failure.reason != "file_missing" or not (found := _elsewhere(reference, path, url, file)):
            raise
        file.notes.add("found_files", found.how)
        _attach_content(record, found.path, file)


def _elsewhere(reference: str, path: str, url: str | None, file: SourceFile) -> FoundFile | None:
    # With an address to go by, a namesake counts only among the files that the user gave as the source.
    return None if url and not file.guesses.is_in_folder else found_file(reference, path, file)


def _attach_content(record: Record, path: str, file: SourceFile) -> None:
    record.origin = file.volume.url(path)
    content = file.volume.content(path, file.settings.max_image_bytes)
    # Stopped here, so that not even the hash or the first bytes of some other file reach the ledger.
    if suffix_of(path) not in IMAGE_SUFFIXES and not IMAGE_SIGNATURE.match(content):
        raise RowFailure("not_an_image", "neither its name nor its bytes are those of an image")
    record.image = content


def _is_fetched(reference: str, file: SourceFile) -> bool:
    # What a table on the web names goes through the fetcher and its guards, like any other address.
    return file.volume.is_web or reference[:6].lower().startswith(("http:", "https:", "data:"))
