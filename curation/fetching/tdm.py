"""Rights reserved against text and data mining (TDM), by the W3C community report on the TDM Reservation Protocol."""

import json
import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple
from urllib.parse import unquote

from yarl import URL

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.fetching.failures import TEMPORARY, Deferred, Throttled
from pairloom.curation.fetching.hosts import HostDown
from pairloom.curation.fetching.site_files import SiteFiles

PATH = "/.well-known/tdmrep.json"
_ORIGIN = re.compile(r"^https?://[^/]*", re.IGNORECASE)
_ESCAPED_DELIMITER = re.compile("%(2f|3f)", re.IGNORECASE)


class PathRule(NamedTuple):
    pieces: list[str]
    """What stands between the pattern's stars."""
    is_anchored: bool
    reserves: bool

    def matches(self, path: str) -> bool:
        """Without a regular expression, which a pattern of many stars would keep busy for ever."""
        first, *rest = self.pieces
        if not path.startswith(first):
            return False
        at = len(first)
        for piece in rest:
            if (found := path.find(piece, at)) < 0:
                return False
            at = found + len(piece)
        return not self.is_anchored or (path.endswith(rest[-1]) if rest else at == len(path))


class Reservations:
    def __init__(self, download: Callable[[URL], Awaitable[bytes]]) -> None:
        self._download = download
        self._files = SiteFiles(PATH, self._look_up)

    async def covers(self, url: URL) -> bool:
        return is_reserved(await self._files.rules_for(url), url)

    async def _look_up(self, url: URL) -> list[PathRule]:
        """By the protocol, a site that does not give the file has none. One hiccup is not taken for that."""
        for _ in range(2):
            try:
                return path_rules(await self._download(url))
            except (Deferred, Throttled, HostDown):
                raise
            except RowFailure as failure:
                if failure.reason not in TEMPORARY or failure.reason == "timeout":
                    break
        return []


def reservation(value: object) -> bool | None:
    """What a value of `tdm-reservation` says; None if it says nothing. A header may have been sent twice."""
    said = {item.strip(' \t"').lower() for item in str(value).split(",")}
    return True if said & {"1", "true"} else False if said & {"0", "false"} else None


def path_rules(content: bytes) -> list[PathRule]:
    try:
        entries = json.loads(content)
    except (ValueError, RecursionError):
        return []
    rules = []
    for entry in entries if isinstance(entries, list) else [entries]:
        if isinstance(entry, dict) and isinstance(location := entry.get("location"), str) and location.strip():
            pattern = _ORIGIN.sub("", location.strip())
            pattern = pattern if pattern.startswith(("/", "*")) else f"/{pattern}"
            pieces = list(map(_plain, pattern.removesuffix("$").split("*")))
            rules.append(PathRule(pieces, pattern.endswith("$"), bool(reservation(entry.get("tdm-reservation")))))
    return rules


def is_reserved(rules: list[PathRule], url: URL) -> bool:
    """The first rule that matches decides, and not the longest as in robots.txt."""
    if not rules:
        return False
    paths = {_plain(url.raw_path), _plain(url.raw_path_qs)}
    return next((rule.reserves for rule in rules if any(map(rule.matches, paths))), False)


def _plain(path: str) -> str:
    """Without escapes, but for those that would change where its parts end."""
    return unquote(_ESCAPED_DELIMITER.sub(lambda found: f"%25{found[1].upper()}", path))
