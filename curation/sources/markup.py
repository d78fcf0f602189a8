"""The images of one web page, with their alt text, title and figure caption."""

import json
import re
from collections.abc import Iterator, Mapping
from urllib.parse import urldefrag, urljoin

from selectolax.lexbor import LexborHTMLParser, LexborNode
from w3lib.encoding import html_to_unicode

from pairloom.curation.errors import RowFailure
from pairloom.curation.sources.records import Caption, Record
from pairloom.curation.sources.rows import WEB_URL, link_to

MAX_PAGE_BYTES = 16 << 20
# Parsing takes time by the square of the nesting, which only the number of tags bounds beforehand.
MAX_PAGE_TAGS = 100_000
_MAX_FIGURE_DEPTH = 8
# Where lazy loaders keep the real address, while `src` holds a stand-in.
_LAZY_SETS = ("data-srcset", "data-lazy-srcset", "data-original-set")
_LAZY_LINKS = ("data-src", "data-lazy-src", "data-original", "data-lazy", "data-lazyload", "data-echo", "data-url")
_CANDIDATE = re.compile(r"[\s,]*(\S*[^\s,])(?:,+(?:\s|$)|\s+(\d+(?:\.\d+)?)?[^,]*|$)")
_SAVED_FROM = re.compile(r"<!--\s*(?:saved from url=\(\d+\)|Page saved with SingleFile\s+url: )(\S+)")
_WITHIN_WORDS = frozenset({"a", "b", "i", "u", "em", "strong", "sub", "sup", "wbr"})
OPT_OUT = re.compile(r"\bno(image)?ai\b", re.IGNORECASE)


def page_records(content: bytes, source: str, url: str | None, headers: Mapping[str, str]) -> Iterator[Record]:
    """One record for each distinct link. `headers` are those of the response, in lower case."""
    if len(content) > MAX_PAGE_BYTES or content.count(b"<") > MAX_PAGE_TAGS:
        too_large = RowFailure("page_too_large", f"over {MAX_PAGE_BYTES:,} bytes or {MAX_PAGE_TAGS:,} tags")
        yield Record(source=source, origin=url or source, failure=too_large)
        return
    text = html_to_unicode(headers.get("content-type"), content)[1]
    page = LexborHTMLParser(text)
    url = url or _own_address(page, text)
    base = _joined(url or "", _attribute(page, "base[href]", "href"))
    lang = _language(page, headers)
    robots = f"{headers.get('x-robots-tag', '')} {_attribute(page, 'meta[name=robots i]', 'content')}"
    extra = json.dumps({"page_url": url}, ensure_ascii=False) if url else None
    by_link: dict[str, Record] = {}
    figures: dict[int, str] = {}
    seen = set()
    for number, image in enumerate(page.css("img"), 1):
        place = f"{source}{'/' if '#' in source else '#'}img{number}"
        link = _joined(base, link) if (link := _best_link(image)) else ""
        if (record := by_link.get(key := link if WEB_URL.match(link) else place)) is None:
            record = by_link[key] = Record(source=place, origin=place, page_lang=lang, extra=extra)
            try:
                _attach_link(record, link, image, opted_out=bool(OPT_OUT.search(robots)))
            except RowFailure as failure:
                record.url, record.failure = None, failure
        for caption in _captions(image, figures):
            if (key, caption.text) not in seen:
                seen.add((key, caption.text))
                record.captions.append(caption)
    yield from by_link.values()


def _attach_link(record: Record, link: str, image: LexborNode, *, opted_out: bool) -> None:
    if not link:
        raise RowFailure("no_image", "the tag has no link")
    if link[:5].lower() == "data:":
        raise RowFailure("inline_image", "the image is a data: URL")
    if not re.match(r"[a-zA-Z][\w+.-]*:", link):
        record.origin = link
        raise RowFailure("relative_link", "the page does not say where it came from")
    link_to(record, link)
    if opted_out:
        raise RowFailure("opted_out", "the page is marked noai or noimageai")
    if link.partition("?")[0].lower().endswith(".svg"):
        raise RowFailure("vector_image")
    if {image.attrs.get("width"), image.attrs.get("height")} <= {"0", "1"} and not _is_lazy(image):
        raise RowFailure("tracking_pixel")


def _is_lazy(image: LexborNode) -> bool:
    return any(name in image.attrs for name in _LAZY_SETS + _LAZY_LINKS)


def _best_link(image: LexborNode) -> str:
    attributes = {name: (value or "").strip() for name, value in image.attributes.items()}
    links = [_largest(attributes.get(name, "")) for name in _LAZY_SETS]
    links += [attributes.get(name, "") for name in _LAZY_LINKS]
    links += [_largest(attributes.get("srcset", "")), attributes.get("src", "")]
    if image.parent and image.parent.tag == "picture":
        for option in image.parent.css("source"):
            links.append(_largest(option.attrs.get("data-srcset") or option.attrs.get("srcset") or ""))
    # Some loaders use these attributes as switches: data-lazy="true".
    links = [link for link in links if link not in ("", "true", "false", "0", "1", "#")]
    return next((link for link in links if link[:5].lower() != "data:"), links[0] if links else "")


def _largest(srcset: str) -> str:
    candidates = _CANDIDATE.findall(" ".join(srcset[:20_000].split()).strip(", "))
    return max(candidates, key=lambda candidate: float(candidate[1] or 1))[0] if candidates else ""


def _captions(image: LexborNode, figures: dict[int, str]) -> Iterator[Caption]:
    for kind in ("alt", "title"):
        if text := " ".join((image.attrs.get(kind) or "").split()):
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
    return " ".join("".join(pieces).split())


def _own_address(page: LexborHTMLParser, text: str) -> str | None:
    """Of a saved page. Without one its relative links are skipped: they are never read from disk."""
    saved_from = _SAVED_FROM.search(text, 0, 4096)
    claims = (
        saved_from[1] if saved_from else "",
        _attribute(page, "link[rel=canonical i]", "href"),
        _attribute(page, "meta[property='og:url']", "content"),
    )
    return next((url for claim in claims if WEB_URL.match(url := _joined("", claim))), None)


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


def _joined(base: str, link: str) -> str:
    try:
        link = urldefrag(urljoin(base, link)).url
    except ValueError:
        return link
    return f"https:{link}" if link.startswith("//") else link
