"""Common Crawl's WAT files: for each page, a JSON summary with its headers, its meta tags and its links."""

import json
from typing import Any

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.sources.markup import MAX_PAGE_BYTES, Page, PageImage, image_records, joined, tidied
from pairloom.curation.sources.notes import Notes
from pairloom.curation.sources.opt_outs import page_opt_out
from pairloom.curation.sources.records import Record
from pairloom.curation.text.captions import Caption


def summary_records(content: bytes, source: str, url: str, notes: Notes) -> list[Record]:
    try:
        return _records(content, source, url, notes)
    except RowFailure as failure:
        return [Record(source=source, origin=url or source, failure=failure)]


def _records(content: bytes, source: str, url: str, notes: Notes) -> list[Record]:
    if len(content) > MAX_PAGE_BYTES:
        raise RowFailure("page_too_large", f"over {MAX_PAGE_BYTES:,} bytes")
    # Two records in three sum up a request or the crawler's own notes.
    if b"IMG@" not in content:
        return []
    try:
        envelope = _object(json.loads(content.decode(errors="replace"), strict=False), "Envelope")
    except (ValueError, RecursionError):
        raise RowFailure("malformed_row", "the summary of this page is not JSON") from None
    response = _object(envelope, "Payload-Metadata", "HTTP-Response-Metadata")
    if str(_object(response, "Response-Message").get("Status", 200)) != "200":
        return []
    url = _text(_object(envelope, "WARC-Header-Metadata"), "WARC-Target-URI") or url or ""
    html = _object(response, "HTML-Metadata")
    images = []
    links = (link for link in _objects(html, "Links") if _text(link, "path").startswith("IMG@"))
    for number, link in enumerate(links, 1):
        captions = [Caption(text, None, kind) for kind in ("alt", "title") if (text := tidied(_text(link, kind)))]
        if captions:
            images.append(PageImage(number, _text(link, "url").replace("&amp;", "&"), captions))
        else:
            notes.add("links_without_text", "links")
    return image_records(images, _page(response, _object(html, "Head"), url), source)


def _page(response: dict[str, Any], head: dict[str, Any], url: str) -> Page:
    headers: dict[str, str] = {}
    for name, value in _object(response, "Headers").items():
        values = [headers.get(name.lower()), *(value if isinstance(value, list) else [value])]
        headers[name.lower()] = "\n".join(str(value) for value in values if value is not None)
    metas = [
        ((_text(meta, "name") or _text(meta, "http-equiv") or _text(meta, "property")).lower(), _text(meta, "content"))
        for meta in _objects(head, "Metas")
    ]
    stated = headers | dict(metas)
    lang = next(filter(None, map(stated.get, ("html@/lang", "content-language", "og:locale"))), None)
    return Page(url, joined(url, _text(head, "Base")), lang, page_opt_out(headers, metas))


def _object(value: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def _objects(parent: dict[str, Any], key: str) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items := parent.get(key), list) else []


def _text(parent: dict[str, Any], key: str) -> str:
    return value.strip() if isinstance(value := parent.get(key), str) else ""
