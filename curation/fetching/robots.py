"""What each site's robots.txt allows, by RFC 9309."""

import re
from collections.abc import Awaitable, Callable

from protego import Protego
from yarl import URL

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.fetching.failures import TEMPORARY, Deferred, Throttled
from pairloom.curation.fetching.hosts import HostDown
from pairloom.curation.fetching.opt_outs import crawler_name
from pairloom.curation.fetching.site_files import SiteFiles

MAX_ROBOTS_BYTES = 512 << 10
_AGENT_LINE = re.compile(r"\s*user[- ]?\s*agent\b\s*:?\s*([^#]*)", re.IGNORECASE)


class Robots:
    def __init__(self, crawler: str, download: Callable[[URL], Awaitable[bytes]]) -> None:
        self._crawler, self._download = crawler, download
        self._files = SiteFiles("/robots.txt", self._look_up)

    async def check(self, url: URL) -> None:
        """Raises RowFailure unless the URL may be fetched."""
        if not (await self._files.rules_for(url)).can_fetch(str(url), self._crawler):
            raise RowFailure("robots_disallowed")

    async def _look_up(self, url: URL) -> Protego:
        """A missing file allows everything and an unreachable one nothing."""
        try:
            return parsed_rules(await self._download(url), self._crawler)
        except Deferred:
            raise
        except RowFailure as failure:
            if failure.reason not in TEMPORARY:
                return Protego()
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
