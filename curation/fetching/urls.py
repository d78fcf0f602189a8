"""Which texts are URLs that may be fetched, and whose host they count against."""

import pyarrow as pa
import pyarrow.compute as pc
from yarl import URL

from pairloom.curation.errors import RowFailure

MAX_URL_LENGTH = 8192


def web_url(text: str, base: URL | None = None) -> URL:
    if len(text) > MAX_URL_LENGTH:
        raise RowFailure("invalid_url", f"longer than {MAX_URL_LENGTH:,} characters")
    try:
        url = base.join(URL(text)) if base else URL(text)
        if url.scheme in ("http", "https") and url.raw_host and url.port:
            return url
    except (ValueError, IndexError) as error:
        raise RowFailure("invalid_url", str(error)) from None
    raise RowFailure("invalid_url", "only http and https URLs are fetched")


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
