"""The images in one cell of a table: bytes, paths and addresses, alone or in a list of any usual spelling."""

import csv
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pairloom.curation.sources.cells import MAX_NESTING, as_text, list_in
from pairloom.curation.sources.files import IMAGE_SIGNATURE, IMAGE_SUFFIXES

WEB_URL = re.compile(r"https?://[^/\s]", re.IGNORECASE)
_SUFFIX = "|".join(sorted(map(re.escape, IMAGE_SUFFIXES)))
# An address may hold commas itself, so only the start of the next one ends it.
_BEFORE_ADDRESS = re.compile(r"[\s,;|](?=https?://)", re.IGNORECASE)
_AFTER_NAME = re.compile(rf"({_SUFFIX})[\s,;|]+", re.IGNORECASE)
_IMAGE_NAME = re.compile(rf"(?:{_SUFFIX})(?:[?#][^\s/]*)?[\s\"'\]}},;|]*$", re.IGNORECASE)
_SEPARATORS = " \t\r\n,;|"


class CellImage(NamedTuple):
    content: bytes | None
    reference: str | None
    alt: Any = None


def cell_images(cell: Any) -> list[CellImage | None]:
    """A gap in a list is None, so that a list of texts beside it still lines up."""
    if isinstance(cell, str):
        cell = cell.strip()
        if not cell:
            return []
        if cell[0] in "[{":
            cell = _array_in(cell) if cell[0] == "{" and cell[-1] == "}" and '":' not in cell else list_in(cell)
        if isinstance(cell, str):
            return [CellImage(None, reference) for reference in _separated(cell)]
    return list(_items(cell, MAX_NESTING)) if cell is not None else []


def has_image_suffix(text: str) -> bool:
    return bool(_IMAGE_NAME.search(text[-2000:]))


def looks_like_image(image: CellImage) -> bool:
    return bool(IMAGE_SIGNATURE.match(image.content)) if image.content else has_image_suffix(image.reference or "")


def _items(cell: Any, depth: int) -> Iterator[CellImage | None]:
    if isinstance(cell, bytes):
        yield CellImage(cell, None)
    elif isinstance(cell, list) and depth:
        for item in cell:
            yield from _items(item, depth - 1)
    elif isinstance(cell, dict):  # Hugging Face's Image feature, or a shop's {"src": ..., "alt": ...}
        content = cell["bytes"] if isinstance(cell.get("bytes"), bytes) else None
        reference = as_text(cell.get("path") or cell.get("src") or cell.get("url"))
        is_empty = content is None and not reference
        yield None if is_empty else CellImage(content, reference, cell.get("alt") or cell.get("caption"))
    else:
        yield CellImage(None, text) if (text := as_text(cell)) else None


def _separated(text: str) -> list[str]:
    if "://" in text:
        if text.count("://") == 1 or not WEB_URL.match(text):
            return [text]
        return [address for part in _BEFORE_ADDRESS.split(text) if (address := part.strip(_SEPARATORS))]
    if text.count(".") < 2 or len(parts := _AFTER_NAME.split(text + " ")) < 5 or parts[-1]:
        return [text]
    return [stem + suffix for stem, suffix in zip(parts[::2], parts[1::2], strict=False)]


def _array_in(text: str) -> Any:
    """PostgreSQL writes an array as `{a.jpg,"b, c.jpg",NULL}`."""
    try:
        items = next(csv.reader([text[1:-1]], escapechar="\\", skipinitialspace=True, strict=True))
    except csv.Error:
        return text
    return [None if item == "NULL" else item for item in items]
