"""Keeps secrets and personal data out of the columns that are published beside the texts."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.credentials import SECRET_HINT, without_password
from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset.camera_data import CAMERA_DATA_HINT, prints_position, without_camera_data, words_of
from pairloom.curation.text import contacts
from pairloom.curation.text.settings import TextSettings

# These name a row or say what became of it, so they lose their secrets and nothing else. `url` is never published.
_PLAIN_COLUMNS = ("source", "origin", "final_url", "id", "detail", "ocr")
_MAX_DEPTH = 64
_REMOVED = "(removed)"


def without_private_data(records: pa.Table, settings: TextSettings) -> pa.Table:
    """Takes RECORDS, which an earlier release may have staged. Applied to its own result, it changes nothing."""
    hints = [SECRET_HINT, CAMERA_DATA_HINT, *([contacts.CONTACT_HINT] if settings.mask_contacts else [])]
    changes: dict[str, Callable[[pa.Array], pa.Array]] = {
        **dict.fromkeys(_PLAIN_COLUMNS, _without_secrets),
        "captions": _captions_without_secrets,
        "extra": partial(_rewritten, hints=hints, rewrite=partial(_public_json, mask=settings.mask_contacts)),
    }
    changed = {
        name: pa.chunked_array(map(change, records[name].chunks), records[name].type)
        for name, change in changes.items()
        if name in records.column_names
    }
    return with_columns(records, **changed)


def _rewritten(texts: pa.Array, hints: list[str], rewrite: Callable[[str], str]) -> pa.Array:
    """Only the texts that match a hint become Python strings."""
    if texts.null_count == len(texts):
        return texts
    suspect = pc.match_substring_regex(texts, "|".join(hints), ignore_case=True).fill_null(False)
    if not suspect.true_count:
        return texts
    rewritten = pa.array(map(rewrite, texts.filter(suspect).to_pylist()), texts.type)
    return pc.replace_with_mask(texts, suspect, rewritten)


def _without_secrets(texts: pa.Array) -> pa.Array:
    return _rewritten(texts, [SECRET_HINT], without_password)


def _captions_without_secrets(captions: pa.ListArray) -> pa.ListArray:
    flat = captions.flatten()
    fields = dict(zip((field.name for field in flat.type), flat.flatten(), strict=True))
    if (texts := _without_secrets(fields["text"])) is fields["text"]:
        return captions
    public = pa.StructArray.from_arrays(list((fields | {"text": texts}).values()), fields=list(flat.type))
    offsets = pc.subtract(captions.offsets, captions.offsets[0])
    return pa.ListArray.from_arrays(offsets, public, captions.type, mask=captions.is_null())


def _public_json(text: str, mask: bool, label: str = "", depth: int = 0) -> str:
    """A text that is not JSON is taken as one string. One that loses nothing keeps its very bytes."""
    if text.lstrip()[:1] in ("{", "["):
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            pass
        else:
            public = _public(value, mask, label, depth + 1)
            # Half a surrogate pair can be written only as an escape.
            return text if public == value else json.dumps(public, ensure_ascii="\\ud" in text.lower())
    return _REMOVED if prints_position(text) else _public_text(text, mask, label)


def _public(value: Any, mask: bool, label: str, depth: int) -> Any:
    if depth > _MAX_DEPTH:
        return _REMOVED
    if isinstance(value, str):
        return _public_json(value, mask, label, depth)
    if isinstance(value, list):
        return [_public(item, mask, label, depth + 1) for item in value]
    if isinstance(value, dict):
        public: dict[str, Any] = {}
        for name, item in without_camera_data(value).items():
            shown = _public_text(name, mask, "")
            # Two addresses that are names of fields must not become one field.
            shown = f"{shown} {len(public)}" if shown in public else shown
            public[shown] = _public(item, mask, words_of(name), depth + 1)
        return public
    # A spreadsheet turns a phone number into a number.
    is_phone = mask and isinstance(value, int) and contacts.masked(str(value), label) == contacts.PHONE_MASK
    return contacts.PHONE_MASK if is_phone else value


def _public_text(text: str, mask: bool, label: str) -> str:
    text = without_password(text)
    return contacts.masked(text, label) if mask else text
