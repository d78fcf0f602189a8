"""Which spellings stand for the same URL (RFC 3986, section 6.2), and which only come close to it."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.credentials import url_spellings, without_password
from pairloom.curation.core.errors import RowFailure
from pairloom.curation.fetching.urls import host_of, web_url

URL_COLUMNS = ("origin", "final_url")
# Most URLs are in normal form already, and parsing one takes ten times as long as this.
_NORMAL = re.compile(r"https?://[a-z0-9-]+(\.[a-z0-9-]+)*(/(?!\.)[\w.~,=-]*)+(\?[\w.~,=&-]+)?", re.ASCII)
_FEW = 32
_ESCAPE = re.compile("%[0-9A-Fa-f]{2}")
_UNRESERVED = re.compile(r"[\w.~-]", re.ASCII)
_DOTS = re.compile(r"(^|/)(\.|%2[Ee]){1,2}(/|$)")
_ANY_SITE = "http://host/"
_SITE = re.compile(r"https?://(?:www\.)?([^/]*?)(?::\d+)?/")


def normal_url(text: str) -> str:
    """One spelling for all that ask a server for the same thing, without secrets. Other text is only trimmed."""
    text = without_password(text.strip())
    return text if _NORMAL.fullmatch(text) else _parsed(text)


def normal_forms(url: str) -> set[str]:
    """Releases differ in which secrets they leave out, so a URL can have several."""
    return set(map(normal_url, url_spellings(url.strip())))


def site_of(normal: str) -> str | None:
    """The host without `www.` and port."""
    return found[1] if (found := _SITE.match(normal)) else None


def loose_paths(names: pa.Array) -> pa.Array:
    """Paths or URLs without query, fragment, escapes, dot segments, capitals and closing slash."""
    return _loose(_before_query(names))


def last_pieces(names: pa.Array) -> pa.Array:
    """What follows the last slash."""
    pieces = pc.split_pattern(names, "/", max_splits=1, reverse=True)
    return pieces.values.take(pc.subtract(pieces.offsets[1:], 1))


def url_paths(urls: pa.Array) -> pa.Array:
    """What all spellings of a URL and all its near misses have in common."""
    pieces = pc.split_pattern(_before_query(urls), "/", max_splits=3)
    paths = pieces.values.take(pc.subtract(pieces.offsets[1:], 1))
    return _loose(pc.if_else(pc.equal(pieces.value_lengths(), 4), paths, ""))


class UrlSet:
    """Finds URLs in a column however they are spelled. Only rows with a wanted path are parsed."""

    def __init__(self, normal_urls: Iterable[str]) -> None:
        self._urls = frozenset(normal_urls)
        self._column = pa.array(self._urls, pa.string())
        self._paths = url_paths(self._column)

    def holds(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        exact = pc.is_in(column, self._column)
        if not self._urls:
            return exact
        rest = column.filter(pc.invert(exact))
        others = [url for url, _ in with_paths_in(rest, self._paths) if normal_forms(url) & self._urls]
        return pc.or_(exact, pc.is_in(column, pa.array(others, pa.string())))


def likely_to_have(column: pa.ChunkedArray, paths: pa.Array) -> pa.Array:
    """Leaves out most values that have none of these loose paths, in less time than it takes to loosen them."""
    if len(paths) <= _FEW:
        words = [max(re.findall("[a-z0-9]+", path), key=len, default="")[:_FEW] for path in paths.to_pylist()]
        # An escape may hide a letter or a digit.
        column = column.filter(pc.match_substring_regex(column, "|".join(["(?i)%3[0-9]|%[4-7]", *words])))
    return column.drop_null().combine_chunks()


def with_paths_in(column: pa.ChunkedArray, wanted: pa.Array) -> Iterable[tuple[str, str]]:
    """The values whose `url_paths` are wanted, each with that path."""
    urls = likely_to_have(column, wanted)
    found = pc.is_in(paths := url_paths(urls), wanted)
    return dict(zip(urls.filter(found).to_pylist(), paths.filter(found).to_pylist(), strict=True)).items()


def _before_query(names: pa.Array) -> pa.Array:
    names = pc.ascii_trim_whitespace(names)
    for mark in "?#":
        pieces = pc.split_pattern(names, mark, max_splits=1)
        names = pieces.values.take(pieces.offsets[:-1])
    return names


def _loose(paths: pa.Array) -> pa.Array:
    odd = pc.match_substring_regex(paths, r"%|(^|/)\.")
    plain = [unquote(_without_dots(path)) for path in paths.filter(odd).to_pylist()]
    return pc.utf8_trim(pc.utf8_lower(pc.replace_with_mask(paths, odd, pa.array(plain, pa.string()))), "/ \t\r\n")


def _without_dots(path: str) -> str:
    return _parsed(f"{_ANY_SITE}{path}").removeprefix(_ANY_SITE) if _DOTS.search(path) else path


def _parsed(text: str) -> str:
    try:
        # Twice, because an escape may hide a dot segment.
        url = web_url(_ESCAPE.sub(_normal_escape, str(web_url(text))))
    except RowFailure:
        return text
    return f"{url.scheme}://{host_of(url)}{url.raw_path_qs}"


def _normal_escape(escape: re.Match[str]) -> str:
    character = chr(int(escape[0][1:], 16))
    return character if _UNRESERVED.match(character) else escape[0].upper()
