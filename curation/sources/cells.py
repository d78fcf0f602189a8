"""What one cell of a table says: a text, some captions, or a value for `extra`."""

import ast
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import repeat
from typing import Any

from pairloom.curation.core.credentials import without_password
from pairloom.curation.fetching.urls import MAX_URL_LENGTH
from pairloom.curation.sources.records import MAX_ROW_LENGTH
from pairloom.curation.text.captions import Caption

MAX_NESTING = 32
_ANSWERING = ("gpt", "assistant", "model")
_SPEAKERS = (*_ANSWERING, "human", "user", "system")
_LANGUAGE_TAG = re.compile(r"[a-z]{2}([-_]\w+)?|[a-z]{3}_[a-z]{4}")
# NumPy writes no comma between items, and Python would join them into one string.
_ITEM_END = re.compile(r"""('(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|\})(\s++(?=['"{]))?""")


def as_text(cell: Any) -> str | None:
    if isinstance(cell, str):
        return cell.strip() or None
    if isinstance(cell, bytes):
        return cell.decode(errors="replace").strip() or None
    if isinstance(cell, float):  # Spreadsheets and pandas turn the id 12 into 12.0, and nothing into NaN.
        return None if math.isnan(cell) else str(int(cell) if cell.is_integer() else cell)
    return None if cell is None or isinstance(cell, dict | list) else str(cell)


def as_id(cell: Any) -> str | None:
    """pandas writes 12.0 once a column of whole numbers has a gap."""
    text = as_text(cell)
    return text[:-2] if text and text.endswith(".0") and text[:-2].isdigit() else text


def as_json(cell: Any, depth: int = MAX_NESTING) -> Any:
    if isinstance(cell, str):
        return without_password(cell) if len(cell) <= MAX_URL_LENGTH else cell
    if cell is None or isinstance(cell, int):
        return cell
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else None
    if isinstance(cell, bytes):  # A mask or a second image would be copied into every ledger row.
        return cell.hex() if len(cell) <= 64 else f"({len(cell):,} bytes)"
    if isinstance(cell, dict):
        return {str(name): as_json(value, depth - 1) for name, value in cell.items()} if depth else "(nested)"
    if isinstance(cell, list | tuple):
        return [as_json(value, depth - 1) for value in cell] if depth else "(nested)"
    return str(cell)


def as_captions(cell: Any, lang: Any, column: str, hint: str | None = None) -> list[Caption]:
    if isinstance(cell, str) and cell.startswith(("[{", '["', "['", "[]")):
        cell = list_in(cell)
    if column.lower() == "label":  # A number there is the index of a class, not its name.
        return [Caption(text, tag, "label", hint) for text, tag in _texts(cell, lang) if not text.isdigit()]
    if isinstance(cell, str) and lang is None:
        return [Caption(text, None, "caption", hint)] if (text := cell.strip()) else []
    return [Caption(text, tag, "caption", hint) for text, tag in _texts(cell, lang)]


def _texts(cell: Any, lang: Any, depth: int = MAX_NESTING) -> Iterator[tuple[str, str | None]]:
    if isinstance(cell, tuple):  # An entry of a Parquet map.
        cell = {str(cell[0]): cell[1]}
    if isinstance(cell, list) and depth:
        langs = lang if isinstance(lang, list) and len(lang) == len(cell) else repeat(lang)
        for item, own in zip(cell, langs, strict=False):
            yield from _texts(item, own, depth - 1)
    elif isinstance(cell, dict) and depth:
        fields = {name.lower(): value for name, value in cell.items()}
        if (speaker := fields.get("from") or fields.get("role")) in _SPEAKERS:
            # In a conversation about an image, the answers describe it.
            if speaker in _ANSWERING:
                yield from _texts(fields.get("value") or fields.get("content") or fields.get("text"), lang, depth - 1)
        elif inner := fields.get("text") or fields.get("caption") or fields.get("raw"):
            yield from _texts(inner, fields.get("lang") or fields.get("language") or lang, depth - 1)
        elif all(_LANGUAGE_TAG.fullmatch(name) and not isinstance(value, int) for name, value in fields.items()):
            yield from _texts(list(fields.values()), list(fields), depth - 1)
    elif text := as_text(cell):
        yield text, as_text(lang)


def list_in(cell: str) -> Any:
    """A CSV file holds a list as JSON or, from pandas, in Python's spelling. Anything else stays as it is."""
    for parse in (json.loads, _python_literal) if len(cell) <= MAX_ROW_LENGTH else ():
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            if isinstance(items := parse(cell), list) and all(isinstance(item, str | dict | None) for item in items):
                return items
    return cell


def _python_literal(text: str) -> Any:
    """Only what JSON could have said too."""
    return json.loads(json.dumps(ast.literal_eval(_ITEM_END.sub(lambda end: end[1] + "," * bool(end[2]), text))))
