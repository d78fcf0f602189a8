"""One try at one URL, within every limit and opt-out."""

import asyncio
import ssl
import time
import urllib.request
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import NamedTuple, Self

import aiohttp
from yarl import URL

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.fetching.addresses import Resolver, is_private_literal, private_address
from pairloom.curation.fetching.failures import Deferred, Throttled, status_failure
from pairloom.curation.fetching.hosts import Host
from pairloom.curation.fetching.opt_outs import crawler_name, header_opt_out
from pairloom.curation.fetching.robots import MAX_ROBOTS_BYTES, Robots
from pairloom.curation.fetching.settings import FetchSettings
from pairloom.curation.fetching.tdm import Reservations, reservation
from pairloom.curation.fetching.urls import host_of, web_url

MAX_REDIRECTS = 10
# aiohttp's own 8,190 bytes and 128 lines are less than real sites' security policies and cookies take.
MAX_HEADER_BYTES, MAX_HEADERS = 64 << 10, 256
# Only a few bodies may grow past this size at once, which bounds a worker's memory.
LARGE_BODY_BYTES = 2 << 20
LARGE_BODIES = 16
# Real lists have many hosts, so idle connections must not pile up.
KEEP_ALIVE_SECONDS = 3
# A connection can be used again only after its answer was read to the end. A small error page is worth that.
ERROR_PAGE_BYTES, ERROR_PAGE_SECONDS = 64 << 10, 0.25

BodyReader = Callable[[aiohttp.ClientResponse, asyncio.Timeout], Awaitable[bytes]]


class Download(NamedTuple):
    body: bytes
    final_url: str | None
    """Where redirects led, if there were any."""


class Client:
    """`per_host` is this client's share of the job's limit, for the hosts of which it `has_share`."""

    def __init__(
        self,
        settings: FetchSettings,
        per_host: int,
        is_blocked: Callable[[str], bool] = lambda _: False,
        *,
        has_share: Callable[[str], bool] = lambda _: True,
    ) -> None:
        self.settings, self.per_host = settings, per_host
        self._has_share = has_share
        self._is_blocked = is_blocked
        self._crawler = crawler_name(settings.user_agent)
        self._proxies = urllib.request.getproxies_environment()
        self._not_private: set[str | None] = set()
        """Names that were looked up for the proxy, which aiohttp's own cache never sees."""
        self._robots = Robots(self._crawler, self._get_site_file)
        self._reservations = Reservations(self._get_site_file)
        self._large_bodies = asyncio.Semaphore(LARGE_BODIES)
        self._resources = AsyncExitStack()
        self.hosts: defaultdict[str, Host] = defaultdict(lambda: Host(per_host))

    async def __aenter__(self) -> Self:
        tls = ssl.create_default_context()
        self._resolver = Resolver(self.settings.allow_private)
        self._direct = self._session(self._resolver, tls)
        # The proxy is the user's own choice, and usually has a private address.
        self._proxied = self._session(Resolver(allow_private=True), tls)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._resources.aclose()

    def _session(self, resolver: Resolver, tls: ssl.SSLContext) -> aiohttp.ClientSession:
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, resolver=resolver, ttl_dns_cache=300, ssl=tls, keepalive_timeout=KEEP_ALIVE_SECONDS
            ),
            headers={"User-Agent": self.settings.user_agent, "Accept-Encoding": "identity"},
            timeout=aiohttp.ClientTimeout(sock_connect=self.settings.silence, sock_read=self.settings.silence),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=1 << 18,
            max_field_size=MAX_HEADER_BYTES,
            max_headers=MAX_HEADERS,
        )
        self._resources.push_async_callback(resolver.close)
        self._resources.push_async_callback(session.close)
        return session

    async def get(self, url: URL) -> Download:
        """Raises RowFailure. A `Throttled` one names the host that asked for a pause."""
        return await self._follow(url, self._read_image, opt_outs=self.settings.opt_outs)

    async def _get_site_file(self, url: URL) -> bytes:
        download = await self._follow(url, lambda response, _: _read_past(response, MAX_ROBOTS_BYTES), opt_outs=False)
        return download.body

    async def _follow(self, url: URL, read: BodyReader, *, opt_outs: bool) -> Download:
        seconds_left = self.settings.timeout
        for hops in range(MAX_REDIRECTS + 1):
            if self._is_blocked((url.host_subcomponent or "").rstrip(".")):
                raise RowFailure("blocked_host")
            if not self.settings.allow_private and is_private_literal(url.raw_host or ""):
                raise private_address(url.raw_host or "")
            reserved = None
            if opt_outs:
                # One after the other, so that both files and the image use one connection.
                await self._robots.check(url)
                reserved = await self._reservations.covers(url)
            host = self.hosts[host_of(url)]
            async with host.slots:
                started = await host.turn()
                try:
                    answer = await self._request(url, read, seconds_left, reserved)
                except Throttled as failure:
                    failure.host = host_of(url)
                    raise
            if isinstance(answer, bytes):
                return Download(answer, str(url) if hops else None)
            if not self._has_share(host_of(answer)):
                raise Deferred(str(answer))
            url, seconds_left = answer, seconds_left - (time.monotonic() - started)
        raise RowFailure("too_many_redirects")

    async def _request(self, url: URL, read: BodyReader, seconds: float, reserved: bool | None) -> bytes | URL:
        """The body, or where the response redirects to. `reserved` is what tdmrep.json says, if that is to count."""
        try:
            async with asyncio.timeout(seconds) as deadline:
                proxy = await self._proxy_for(url) if self._proxies else None
                session = self._proxied if proxy else self._direct
                async with session.get(url, allow_redirects=False, proxy=proxy) as response:
                    redirects = response.status in (301, 302, 303, 307, 308) and "Location" in response.headers
                    if not (redirects or 200 <= response.status < 300):
                        await _skip_error_page(response)
                        raise status_failure(response.status, response.headers.get("Retry-After", ""))
                    if reserved is not None:
                        _check_reservation(response, reserved)
                    if redirects:
                        return web_url(response.headers["Location"], url)
                    return await read(response, deadline)
        except TimeoutError:
            limit = "timeout" if deadline.expired() else "silence"
            raise RowFailure("timeout", f"fetch.{limit} is {getattr(self.settings, limit):g} s") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError) as error:
            raise _network_failure(error) from None

    async def _proxy_for(self, url: URL) -> URL | None:
        proxy = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not proxy or urllib.request.proxy_bypass_environment(host_of(url), self._proxies):  # type: ignore[attr-defined]
            return None
        if not self.settings.allow_private and url.raw_host not in self._not_private:
            # Behind some proxies no outside name resolves. Then only the proxy can judge the address.
            with suppress(OSError):
                await self._resolver.resolve(url.raw_host or "")
            self._not_private.add(url.raw_host)
        try:
            return web_url(proxy if "://" in proxy else f"http://{proxy}")
        except RowFailure:
            raise RowFailure("proxy_error", "the proxy in the environment is not an http or https URL") from None

    async def _read_image(self, response: aiohttp.ClientResponse, deadline: asyncio.Timeout) -> bytes:
        tags = response.headers.getall("X-Robots-Tag", ())
        if self.settings.opt_outs and (directive := header_opt_out(tags, self._crawler)):
            raise RowFailure("opted_out", f"X-Robots-Tag: {directive}")
        limit = self.settings.max_bytes
        if (response.content_length or 0) <= limit:
            body = await _read_past(response, min(limit, LARGE_BODY_BYTES))
            if LARGE_BODY_BYTES < len(body) <= limit:
                body += await self._read_large(response, deadline, limit - len(body))
            if len(body) <= limit:
                return body
        raise RowFailure("too_large", f"fetch.max_bytes is {limit:,}")

    async def _read_large(self, response: aiohttp.ClientResponse, deadline: asyncio.Timeout, limit: int) -> bytes:
        # Waiting for room is our delay and not the host's, so the clock stops.
        now = asyncio.get_running_loop().time
        seconds_left = (deadline.when() or 0) - now()
        deadline.reschedule(None)
        async with self._large_bodies:
            deadline.reschedule(now() + seconds_left)
            return await _read_past(response, limit)


async def _read_past(response: aiohttp.ClientResponse, limit: int) -> bytes:
    """Reads to the end of the body, or until there is more than `limit`."""
    pieces, size = [], 0
    while size <= limit and (piece := await response.content.readany()):
        pieces.append(piece)
        size += len(piece)
    return b"".join(pieces)


async def _skip_error_page(response: aiohttp.ClientResponse) -> None:
    if not response.content.is_eof():
        with suppress(TimeoutError, aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
            async with asyncio.timeout(ERROR_PAGE_SECONDS):
                await _read_past(response, ERROR_PAGE_BYTES)


def _check_reservation(response: aiohttp.ClientResponse, by_file: bool) -> None:
    """The header overrides the site's file, in either direction."""
    by_header = reservation(",".join(response.headers.getall("tdm-reservation", ())))
    if by_header or (by_header is None and by_file):
        raise RowFailure("opted_out", "tdm-reservation: 1" if by_header else "tdm-reservation in tdmrep.json")


def _network_failure(error: Exception) -> RowFailure:
    # A proxy's URL may hold a password, so these messages stay out of the ledger.
    if isinstance(error, aiohttp.ClientProxyConnectionError | aiohttp.ClientHttpProxyError):
        return RowFailure("proxy_error", type(error).__name__)
    if isinstance(error, aiohttp.ClientSSLError):
        return RowFailure("tls_error", str(error.__cause__))
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return RowFailure("dns_error", str(error.os_error))
    # How a connection broke is a matter of timing, which must not reach the ledger.
    return RowFailure("invalid_url" if isinstance(error, ValueError) else "connection_error")
