"""What each site's robots.txt allows, by RFC 9309."""

import asyncio
import re
from collections.abc import Awaitable, Callable

from protego import Protego
from yarl import URL

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.fetching.failures import DEFERRED, TEMPORARY, Throttled
from pairloom.curation.fetching.hosts import HostDown
from pairloom.curation.fetching.opt_outs import crawler_name
from pairloom.curation.fetching.urls import host_of

MAX_ROBOTS_BYTES = 512 << 10
MAX_REMEMBERED_SITES = 4096
_AGENT_LINE = re.compile(r"\s*user[- ]?\s*agent\b\s*:?\s*([^#]*)", re.IGNORECASE)


class Robots:
    def __init__(self, crawler: str, download: Callable[[URL], Awaitable[bytes]]) -> None:
        self._crawler, self._download = crawler, download
        self._lookups: dict[tuple[str, str], asyncio.Task[Protego | RowFailure]] = {}

    async def check(self, url: URL) -> None:
        """Raises RowFailure unless the URL may be fetched."""
        site = url.scheme, host_of(url)
        lookup = self._lookups.pop(site, None)
        if lookup is None or (lookup.done() and lookup.exception()):
            lookup = asyncio.create_task(self._look_up(url.origin().with_path("/robots.txt")))
        self._lookups[site] = lookup
        if len(self._lookups) > MAX_REMEMBERED_SITES:
            del self._lookups[next(iter(self._lookups))]
        if isinstance(rules := await lookup, RowFailure):
            raise rules
        if not rules.can_fetch(str(url), self._crawler):
            raise RowFailure("robots_disallowed")

    async def _look_up(self, url: URL) -> Protego | RowFailure:
        """A missing file allows everything and an unreachable one nothing. What is raised is asked for again."""
        try:
            return parsed_rules(await self._download(url), self._crawler)
        except RowFailure as failure:
            if failure.reason not in TEMPORARY:
                return failure if failure.reason == DEFERRED else Protego()
            if failure.reason.startswith("http_") and not isinstance(failure, Throttled | HostDown):
                raise RowFailure("robots_unavailable", failure.reason) from None
            raise


def parsed_rules(content: bytes, crawler: str) -> Protego:
    def renamed(line: str) -> str:
        # Protego copies a group's rules for each of its agents, takes `pair` for us, and `pairloom/1.0` for another.
        if not (agent := _AGENT_LINE.match(line)):
            return line
        name = crawler_name(agent[1])
        return f"User-agent: {name if name == '*' else crawler if name.strip('*') == crawler else '-'}"

    lines = content[:MAX_ROBOTS_BYTES].decode("utf-8-sig", "replace").splitlines()
    # Half a rule is another rule.
    whole = lines[:-1] if len(content) > MAX_ROBOTS_BYTES else lines
    return Protego.parse("\n".join(map(renamed, whole)))
