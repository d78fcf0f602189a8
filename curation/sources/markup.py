"""The images of one web page, with their alt text, title and figure caption."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple
from urllib.parse import urldefrag, urljoin

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode
from w3lib.encoding import html_to_unicode

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.sources.image_cells import WEB_URL
from pairloom.curation.sources.opt_outs import page_opt_out
from pairloom.curation.sources.records import Record
from pairloom.curation.sources.rows import link_to, shown
from pairloom.curation.text.captions import Caption

MAX_PAGE_BYTES = 16 << 20
# Parsing takes time by the square of the nesting, which only the number of tags bounds beforehand.
MAX_PAGE_TAGS = 100_000
_MAX_FIGURE_DEPTH = 8
_MAX_OPTIONS = 16
# Where lazy loaders keep the real address, while `src` holds a stand-in.
_LAZY_SETS = ("data-srcset", "data-lazy-srcset", "data-original-set")
_LAZY_LINKS = ("data-src", "data-lazy-src", "data-original", "data-lazy", "data-lazyload", "data-echo", "data-url")
_CANDIDATE = re.compile(r"[\s,]*(\S*[^\s,])(?:,+(?:\s|$)|\s+(\d+(?:\.\d+)?)?[^,]*|$)")
_SAVED_FROM = re.compile(r"<!--\s*(?:saved from url=\(\d+\)|Page saved with SingleFile\s+url: )(\S+)")
# HTML reopens these in every later paragraph until they are closed, so that 26 kB of them parse into 400 MB.
# Under other names they are ordinary elements. The prefix holds a code point that no text may use.
_FORMATTING = r"(?=(?:a|b|big|code|em|font|i|nobr|s|small|strike|strong|tt|u)[\s/>])"
_PREFIX = "x\ufdd0"
_OPENING, _CLOSING = (re.compile(start + _FORMATTING, re.IGNORECASE) for start in ("<", "</"))
_WITHIN_WORDS = frozenset({"sub", "sup", "wbr", *(_PREFIX + tag for tag in ("a", "b", "i", "u", "em", "strong"))})


class Page(NamedTuple):
    url: str | None
    base: str
    lang: str | None
    opt_out: str | None


class PageImage(NamedTuple):
    number: int
    link: str
    captions: Iterable[Caption]
    is_tracker: bool = False


def page_records(
    read: Callable[[int], bytes], source: str, url: str | None, headers: Mapping[str, str]
) -> list[Record]:
    """One record for each distinct link. `headers` are those of the response, in lower case."""
    try:
        return _records(read(MAX_PAGE_BYTES + 1), source, url, headers)
    except RowFailure as failure:
        return [Record(source=source, origin=url or source, failure=failure)]


def _records(content: bytes, source: str, url: str | None, headers: Mapping[str, str]) -> list[Record]:
    if len(content) > MAX_PAGE_BYTES or content.count(b"<") > MAX_PAGE_TAGS:
        raise RowFailure("page_too_large", f"over {MAX_PAGE_BYTES:,} bytes or {MAX_PAGE_TAGS:,} tags")
    text = html_to_unicode(headers.get("content-type"), content, url=url)[1]
    renamed = _CLOSING.sub(f"</{_PREFIX}", _OPENING.sub(f"<{_PREFIX}", text))
    page = LexborHTMLParser(renamed, options=LexborDocumentOptions.WO_EVENTS)
    url = url or _own_address(page, text)
    base = joined(url or "", _attribute(page, "base[href]", "href"))
    metas = ((_meta_name(meta), meta.attrs.get("content") or "") for meta in page.css("meta"))
    figures: dict[int, str] = {}
    images = (
        PageImage(number, _best_link(image), _captions(image, figures), _is_tracker(image))
        for number, image in enumerate(page.css("img"), 1)
    )
    return image_records(images, Page(url, base, _language(page, headers), page_opt_out(headers, metas)), source)


def image_records(images: Iterable[PageImage], page: Page, source: str) -> list[Record]:
    """One for each distinct link. RowFailure if the page is too large."""
    extra, lang = json.dumps({"page_url": page.url}, ensure_ascii=False) if page.url else None, page.lang
    by_link: dict[str, Record] = {}
    seen, length = set(), 0
    for image in images:
        place = f"{source}{'/' if '#' in source else '#'}img{image.number}"
        link = image.link and joined(page.base, image.link)
        if (record := by_link.get(key := link if WEB_URL.match(link) else place)) is None:
            record = by_link[key] = Record(source=place, origin=place, page_lang=lang, extra=extra)
            try:
                _attach_link(record, link, image, page)
            except RowFailure as failure:
                record.url, record.failure = None, failure
        for caption in image.captions:
            if (key, caption.text) not in seen:
                seen.add((key, caption.text))
                record.captions.append(caption)
                length += len(caption.text)
        # A long base, language or figure caption is repeated for every image.
        if (length := length + len(link) + len(extra or "") + len(lang or "")) > MAX_PAGE_BYTES:
            raise RowFailure("page_too_large", f"its links and texts come to over {MAX_PAGE_BYTES:,} characters")
    return list(by_link.values())


def _attach_link(record: Record, link: str, image: PageImage, page: Page) -> None:
    if not link:
        raise RowFailure("no_image", "the tag has no link")
    if link[:5].lower() == "data:":
        raise RowFailure("inline_image", "the image is a data: URL")
    if not re.match(r"[a-zA-Z][\w+.-]*:", link):
        record.origin = shown(link)
        raise RowFailure("relative_link", "the page does not say where it came from")
    link_to(record, link)
    if page.opt_out:
        raise RowFailure("opted_out", f"the page is marked {page.opt_out}")
    if link.partition("?")[0].lower().endswith(".svg"):
        raise RowFailure("vector_image")
    if image.is_tracker:
        raise RowFailure("tracking_pixel")


def _meta_name(meta: LexborNode) -> str:
    return (meta.attrs.get("name") or meta.attrs.get("http-equiv") or meta.attrs.get("property") or "").strip().lower()


def _is_tracker(image: LexborNode) -> bool:
    is_tiny = {image.attrs.get("width"), image.attrs.get("height")} <= {"0", "1"}
    return is_tiny and not any(name in image.attrs for name in _LAZY_SETS + _LAZY_LINKS)


def _best_link(image: LexborNode) -> str:
    attributes = {name: (value or "").strip() for name, value in image.attributes.items()}
    links = [_largest(attributes.get(name, "")) for name in _LAZY_SETS]
    links += [attributes.get(name, "") for name in _LAZY_LINKS]
    links += [_largest(attributes.get("srcset", "")), attributes.get("src", "")]
    if option := _first_option(image):
        links.append(_largest(option.attrs.get("data-srcset") or option.attrs.get("srcset") or ""))
    # Some loaders use these attributes as switches: data-lazy="true".
    links = [link for link in links if link not in ("", "true", "false", "0", "1", "#")]
    return next((link for link in links if link[:5].lower() != "data:"), links[0] if links else "")


def _first_option(image: LexborNode) -> LexborNode | None:
    options = islice(image.parent.iter(), _MAX_OPTIONS) if image.parent and image.parent.tag == "picture" else ()
    return next((node for node in options if node.tag == "source"), None)


def _largest(srcset: str) -> str:
    candidates = _CANDIDATE.findall(" ".join(srcset[:20_000].split()).strip(", "))
    return max(candidates, key=lambda candidate: float(candidate[1] or 1))[0] if candidates else ""


def _captions(image: LexborNode, figures: dict[int, str]) -> Iterator[Caption]:
    for kind in ("alt", "title"):
        if text := tidied(image.attrs.get(kind) or ""):
            yield Caption(text, None, kind)
    if figure := _figure_around(image):
        # A gallery is one figure with many images.
        if figure.mem_id not in figures:
            caption = figure.css_first("figcaption")
            figures[figure.mem_id] = _visible_text(caption) if caption else ""
        if text := figures[figure.mem_id]:
            yield Caption(text, None, "figcaption")


def _figure_around(image: LexborNode) -> LexborNode | None:
    node = image.parent
    for _ in range(_MAX_FIGURE_DEPTH):
        if node is None or node.tag == "figure":
            return node
        node = node.parent
    return None


def _visible_text(node: LexborNode) -> str:
    pieces = []
    for part in node.traverse(include_text=True):
        if not part.is_text_node:
            pieces.append("" if part.tag in _WITHIN_WORDS else " ")
        elif part.parent and part.parent.tag not in ("script", "style"):
            pieces.append(part.text_content or "")
    return tidied("".join(pieces))


def tidied(text: str) -> str:
    return " ".join(text.replace(_PREFIX, "").split())


def _own_address(page: LexborHTMLParser, text: str) -> str | None:
    """Of a saved page. Without one its relative links are skipped: they are never read from disk."""
    saved_from = _SAVED_FROM.search(text, 0, 4096)
    claims = (
        saved_from[1] if saved_from else "",
        _attribute(page, "link[rel=canonical i]", "href"),
        _attribute(page, "meta[property='og:url']", "content"),
    )
    return next((url for claim in claims if WEB_URL.match(url := joined("", claim))), None)


def _language(page: LexborHTMLParser, headers: Mapping[str, str]) -> str | None:
    return (
        _attribute(page, "html", "lang")
        or _attribute(page, "html", "xml:lang")
        or _attribute(page, "meta[http-equiv=content-language i]", "content")
        or _attribute(page, "meta[property='og:locale']", "content")
        or headers.get("content-language")
    )


def _attribute(page: LexborHTMLParser, selector: str, name: str) -> str:
    node = page.css_first(selector)
    return ((node and node.attrs.get(name)) or "").strip()


def joined(base: str, link: str) -> str:
    try:
        link = urldefrag(urljoin(base, link)).url
    except ValueError:
        return link
    return f"https:{link}" if link.startswith("//") else link
