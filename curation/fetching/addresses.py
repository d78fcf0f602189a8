"""Keeps requests away from private, loopback and link-local addresses."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

from aiohttp.abc import AbstractResolver, ResolveResult

from pairloom.curation.core.errors import RowFailure

LOOKUP_THREADS = 64
NAT64 = IPv6Network("64:ff9b::/96")


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        inside = IPv4Address(address.packed[-4:]) if address in NAT64 else address.ipv4_mapped or address.sixtofour
        if inside:
            return is_public(inside)
        if address.is_site_local:
            return False
    return address.is_global and not address.is_multicast and not address.is_reserved


@lru_cache(maxsize=4096)
def is_private_literal(host: str) -> bool:
    """Addresses written in a URL never reach the resolver. `inet_aton` also reads spellings such as 0x7f.1."""
    try:
        return not is_public(ip_address(host if ":" in host else socket.inet_aton(host)))
    except (OSError, ValueError):
        return ":" in host


class Resolver(AbstractResolver):
    """Connections go to the very addresses that were checked here, so a name cannot change its answer in between."""

    def __init__(self, allow_private: bool) -> None:
        self._allow_private = allow_private
        # The event loop's own pool is so small that a few dead names would hold up all the others.
        self._threads = ThreadPoolExecutor(LOOKUP_THREADS)

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        answers = await asyncio.wrap_future(
            self._threads.submit(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        )
        flags = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        allowed = [
            ResolveResult(hostname=host, host=str(address[0]), port=port, family=kind, proto=proto, flags=flags)
            for kind, _, proto, _, address in answers
            if self._allow_private or is_public(ip_address(address[0]))
        ]
        if not allowed:
            raise private_address(host)
        return allowed

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def private_address(host: str) -> RowFailure:
    return RowFailure("private_address", f"{host} is not a public address; fetch.allow_private=true allows it")
