"""Which texts are URLs that may be fetched, and whose host they count against."""

import re

import pyarrow as pa
import pyarrow.compute as pc
from yarl import URL

from pairloom.curation.core.errors import RowFailure

MAX_URL_LENGTH = 8192
# A percent sign that starts no escape, and the bytes of a Location header that are not UTF-8.
_UNESCAPED = re.compile("%(?![0-9A-Fa-f]{2})|[\udc80-\udcff]")


def web_url(text: str, base: URL | None = None) -> URL:
    if len(text) > MAX_URL_LENGTH:
        raise RowFailure("invalid_url", f"longer than {MAX_URL_LENGTH:,} characters")
    try:
        url = base.join(_as_written(text)) if base else _as_written(text)
        if url.scheme in ("http", "https") and url.raw_host and url.port:
            return url
    except (ValueError, IndexError) as error:
        raise RowFailure("invalid_url", str(error)) from None
    raise RowFailure("invalid_url", "only http and https URLs are fetched")


def _as_written(text: str) -> URL:
    """yarl undoes escapes such as %2C and %3A, which breaks a signed address. So they are hidden from it."""
    text = _UNESCAPED.sub(lambda found: f"%{ord(found[0]) & 0xFF:02X}", text)
    return URL(str(URL(text.replace("%", "%25"))).replace("%25", "%"), encoded=True) if "%" in text else URL(text)


def host_of(url: URL) -> str:
    """What `fetch.per_host` counts by. A site's HTTP and HTTPS are one host; another port is another."""
    return url.host_port_subcomponent or ""


def host_or_nothing(text: str) -> str:
    try:
        return host_of(web_url(text))
    except RowFailure:
        return ""


def hosts_of(urls: pa.ChunkedArray, *, with_port: bool = False) -> pa.ChunkedArray:
    """Each URL's host as the client reads it; null for what it would not fetch. Each distinct site is parsed once."""
    found = pc.extract_regex(urls, r"^(?P<site>[^/]*//[^/?#]*)")
    sites = pc.struct_field(found, "site").combine_chunks().dictionary_encode()
    hosts = pa.array([host_or_nothing(site) or None for site in sites.dictionary.to_pylist()], pa.string())
    hosts = hosts if with_port else pc.replace_substring_regex(hosts, r":\d+$", "")
    return pa.chunked_array([hosts.take(sites.indices)])
