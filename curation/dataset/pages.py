"""Keeps the long lists and mappings of a JSON document in files of their own, which versions share."""

import hashlib
import json
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any

from pairloom.curation.core.blobs import NAME_LENGTH
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.store import Store

FOLDER = "pages"
ENTRIES_PER_PAGE = 256
_MARK = "$pages"


def store_pages(store: Store, document: dict[str, Any]) -> dict[str, Any]:
    """The document with `{"$pages": [NAME, ...]}` in the place of each long list or mapping."""
    pages: dict[str, bytes] = {}
    head = {field: _paged(value, pages) for field, value in document.items()}
    store.for_each(lambda name: _holds(store, name) or store.write(page_path(name), pages[name]), list(pages))
    return head


def read_pages(store: Store, value: Any, read: set[str]) -> Any:
    """The whole document again. The paths of its pages are added to `read`."""
    if isinstance(value, list):
        return [read_pages(store, inner, read) for inner in value]
    if not isinstance(value, dict):
        return value
    if not isinstance(names := value.get(_MARK), list):
        return {key: read_pages(store, inner, read) for key, inner in value.items()}
    read.update(map(page_path, names))
    pages = [
        read_pages(store, json.loads(content), read) if _MARK.encode() in content else json.loads(content)
        for content in store.for_each(partial(_content, store), names)
    ]
    if isinstance(pages[0], dict):
        return {key: inner for page in pages for key, inner in page.items()}
    return [inner for page in pages for inner in page]


def page_path(name: str) -> str:
    return f"{FOLDER}/{name}.json"


def _paged(value: Any, pages: dict[str, bytes]) -> Any:
    if isinstance(value, dict):
        value = {key: _paged(inner, pages) for key, inner in value.items()}
    elif isinstance(value, list):
        value = [_paged(inner, pages) for inner in value]
    else:
        return value
    if len(value) <= ENTRIES_PER_PAGE:
        return value
    contents = list(_cut(value))
    pages.update(zip(names := list(map(_name_of, contents)), contents, strict=True))
    return {_MARK: names}


def _cut(value: dict[str, Any] | list[Any]) -> Iterator[bytes]:
    """A page ends where an entry's hash says so, which leaves the other pages as they were when one entry changes."""
    if isinstance(value, dict):
        form, entries = b"{%s}", [json.dumps({key: inner})[1:-1].encode() for key, inner in value.items()]
    else:
        form, entries = b"[%s]", [json.dumps(inner).encode() for inner in value]
    start = 0
    for stop, entry in enumerate(entries, 1):
        is_end = zlib.crc32(entry) % ENTRIES_PER_PAGE == 0 and stop - start >= ENTRIES_PER_PAGE // 8
        if is_end or stop - start == 4 * ENTRIES_PER_PAGE or stop == len(entries):
            yield form % b",\n".join(entries[start:stop])
            start = stop


def _name_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:NAME_LENGTH]


def _holds(store: Store, name: str) -> bool:
    return store.exists(page_path(name)) and _name_of(store.read(page_path(name))) == name


def _content(store: Store, name: str) -> bytes:
    try:
        content = store.read(path := page_path(name))
    except FileNotFoundError:
        raise PairloomError(f"{store.url(page_path(name))} is missing") from None
    if _name_of(content) != name:
        raise store.damaged(path, "it does not match its checksum")
    return content
