"""A file in which a site states its rules, asked for once however many URLs wait for it."""

import asyncio
from collections.abc import Callable, Coroutine

from yarl import URL

from pairloom.curation.fetching.failures import Deferred
from pairloom.curation.fetching.urls import host_of

MAX_REMEMBERED_SITES = 4096


class SiteFiles[RulesT]:
    def __init__(self, path: str, look_up: Callable[[URL], Coroutine[None, None, RulesT]]) -> None:
        self._path, self._look_up = path, look_up
        self._lookups: dict[tuple[str, str], asyncio.Task[RulesT]] = {}

    async def rules_for(self, url: URL) -> RulesT:
        """A look-up that failed is made again for the next URL."""
        site = url.scheme, host_of(url)
        lookup = self._lookups.pop(site, None)
        if lookup is None or (lookup.done() and not isinstance(lookup.exception(), Deferred | None)):
            lookup = asyncio.create_task(self._look_up(url.origin().with_path(self._path)))
        self._lookups[site] = lookup
        if len(self._lookups) > MAX_REMEMBERED_SITES:
            del self._lookups[next(iter(self._lookups))]
        try:
            return await lookup
        except Deferred as error:
            # Each raise would lengthen its traceback. And where the file leads is not where the image does.
            error.with_traceback(None)
            raise Deferred from None
