"""Tables that can only be parsed whole: COCO captions, JSON arrays and Excel workbooks."""

import json
import posixpath
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.sources.encoding import decoded
from pairloom.curation.sources.files import NotASource, Volume, suffix_of
from pairloom.curation.sources.guessing import NoImageColumn, checked_columns
from pairloom.curation.sources.header import SAMPLE_ROWS, inferred_header, named_header, required_header
from pairloom.curation.sources.json_lines import as_cells
from pairloom.curation.sources.notes import NotesJson
from pairloom.curation.sources.rows import Row, content_stamp
from pairloom.curation.sources.settings import SourceSettings
from pairloom.curation.sources.splitting import QUICK_ROWS, Piece, SourceFile, Survey, row_ranges

MAX_DOCUMENT_BYTES = 512 << 20
MAX_SHEET_COLUMNS = 256
# Excel's own limit. A row that claims a higher number stands for that many empty ones.
MAX_SHEET_ROWS = 1 << 20
_QUICK_BYTES = 4 << 20
_BEFORE_ITEM = re.compile(r"\s*[\[,]\s*")


class _Document(NamedTuple):
    rows: list[Row]
    notes: NotesJson
    is_whole: bool


def plan(file: SourceFile) -> Iterator[Piece]:
    try:
        table, notes, is_whole = _document(file)
    except NoImageColumn as error:
        raise NoImageColumn(error.names, file) from None
    file.notes.update(notes)
    file.survey.is_whole &= is_whole
    if not table:
        return iter(())
    names = (name for _, cells in table if isinstance(cells, dict) for name in cells)
    columns = checked_columns(names, (cells for _, cells in table[:QUICK_ROWS]), file)
    return row_ranges(len(table), holds_images=columns.holds_images)


def stamp(file: SourceFile, address: list[int]) -> str:
    return content_stamp(rows(file, address), file)


def rows(file: SourceFile, address: list[int]) -> Iterator[Row]:
    return iter(_document(file).rows[slice(*address)])


def _document(file: SourceFile) -> _Document:
    # COCO's images are looked for near the file, so the folder's own change counts too.
    stamps = [file.volume.stamp(path) for path in (file.path, posixpath.dirname(file.path))]
    return _parsed(file.url, repr(stamps), file.settings, file.survey.is_quick)


@lru_cache(maxsize=1)
def _parsed(url: str, stamp: str, settings: SourceSettings, is_quick: bool) -> _Document:
    volume = Volume(url)
    file = SourceFile(volume, volume.path, settings, survey=Survey(is_quick))
    table = list(_workbook_rows(file) if suffix_of(file.path) in (".xlsx", ".xlsm") else _json_rows(file))
    return _Document(table, file.notes.as_json(), file.survey.is_whole)


def _check_size(size: int, file: SourceFile) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise PairloomError(f"{file.url} holds over {MAX_DOCUMENT_BYTES >> 20} MB: save it as JSON Lines or Parquet")


def _json_rows(file: SourceFile) -> Iterator[Row]:
    with file.volume.open(file.path) as stream:
        _check_size(file.volume.size(file.path), file)
        content = stream.read(_QUICK_BYTES) if file.survey.is_quick else b""
        if len(content) == _QUICK_BYTES and (items := _first_items(decoded(content, file.settings.encoding))):
            file.survey.is_whole = False
            return (Row(number, as_cells(item)) for number, item in enumerate(items, 1))
        content += stream.read(MAX_DOCUMENT_BYTES + 1)
    _check_size(len(content), file)
    try:
        document = json.loads(decoded(content, file.settings.encoding), strict=False)
    except (ValueError, RecursionError) as error:
        raise PairloomError(f"{file.url} is not valid JSON: {error}") from None
    if isinstance(document, list):
        return (Row(number, as_cells(item)) for number, item in enumerate(document, 1))
    if isinstance(document, dict) and all(isinstance(document.get(key), list) for key in ("images", "annotations")):
        return _coco_rows(document, file)
    raise NotASource(f'{file.url} is neither a list of objects nor COCO captions, with "images" and "annotations"')


def _first_items(text: str) -> list[Any]:
    """Of an array that is cut short."""
    items: list[Any] = []
    position, decoder = 0, json.JSONDecoder(strict=False)
    with suppress(ValueError, RecursionError):
        while len(items) < QUICK_ROWS and (gap := _BEFORE_ITEM.match(text, position)):
            item, position = decoder.raw_decode(text, gap.end())
            items.append(item)
    return items


def _coco_rows(document: dict[str, Any], file: SourceFile) -> Iterator[Row]:
    captions = defaultdict(list)
    for annotation in document["annotations"]:
        if isinstance(annotation, dict) and "caption" in annotation:
            captions[str(annotation.get("image_id"))].append(annotation)
    if not captions:
        raise NotASource(f"{file.url} has COCO annotations but no captions: use the captions file")
    images = [as_cells(image) for image in document["images"]]
    folder = coco_folder([str(image.get("file_name")) for image in images[:20] if isinstance(image, dict)], file)
    known = set()
    for number, image in enumerate(images, 1):
        if isinstance(image, dict):
            known.add(image_id := str(image.get("id")))
            image["captions"] = captions.get(image_id)
            if isinstance(image.get("file_name"), str):
                image["file_name"] = posixpath.join(folder, image["file_name"])
        yield Row(number, image)
    for image_id, orphans in captions.items():
        if image_id not in known:
            yield Row(f"image_id={image_id}", {"id": image_id, "captions": orphans})


def coco_folder(names: list[str], file: SourceFile) -> str:
    """COCO does not say where its images are: `annotations/captions_val2017.json` means `val2017/`."""
    here, name = posixpath.split(file.path)
    subset = name.partition(".")[0].rpartition("_")[2]
    for folder in (base + tail for base in ("", "../") for tail in (subset, f"images/{subset}", "images", "")):
        paths = (posixpath.normpath(posixpath.join(here, folder, name)) for name in names)
        if not file.volume.is_web and any(map(file.volume.stamp, paths)):
            return folder
    return ""


def _workbook_rows(file: SourceFile) -> Iterator[Row]:
    """Every sheet that has an image column."""
    sheets = _sheets(file)
    grids = {
        title: [["" if cell is None else str(cell).strip() for cell in row] for row in sheet[:SAMPLE_ROWS]]
        for title, sheet in sheets.items()
    }
    headers = {title: named_header(grid, file.settings) or inferred_header(grid) for title, grid in grids.items()}
    for title in sheets:
        file.notes.add("unused_sheets", title, not headers[title] and any(sheets[title]))
    for title in [title for title in sheets if headers[title]] or list(sheets)[:1]:
        names, skip, _ = required_header(headers[title], grids[title], file)
        for number, values in enumerate(sheets[title][skip:], skip + 1):
            if values:
                unnamed = [f"column{position + 1}" for position in range(len(names), len(values))]
                yield Row(f"{title}!{number}", dict(zip_longest(names + unnamed, values)))


def _sheets(file: SourceFile) -> dict[str, list[list[Any]]]:
    import openpyxl

    with file.volume.open(file.path) as stream, warnings.catch_warnings(action="ignore"):
        try:
            _check_size(sum(member.file_size for member in zipfile.ZipFile(stream).infolist()), file)
            sheets = {}
            for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Many writers record a wrong extent.
                limit = QUICK_ROWS if file.survey.is_quick else MAX_SHEET_ROWS + 1
                sheets[sheet.title] = list(map(_trimmed, islice(sheet.values, limit)))
                file.survey.is_whole &= len(sheets[sheet.title]) < limit
                if len(sheets[sheet.title]) > MAX_SHEET_ROWS:
                    raise ValueError(f"a sheet has over {MAX_SHEET_ROWS:,} rows")
        except (PairloomError, MemoryError):
            raise
        except Exception as error:  # openpyxl meets damage with errors of many types.
            raise PairloomError(f"{file.url} is damaged, locked with a password or not a workbook: {error}") from None
    return sheets


def _trimmed(row: tuple[Any, ...]) -> list[Any]:
    # openpyxl leaves a carriage return as Excel escapes it.
    values = [cell.replace("_x000D_", "\r") if isinstance(cell, str) else cell for cell in row[:MAX_SHEET_COLUMNS]]
    while values and (values[-1] is None or not str(values[-1]).strip()):
        values.pop()
    return values
