"""How hard one host may be pressed, judged by how it has answered."""

import asyncio
import time

from pairloom.curation.core.errors import RowFailure
from pairloom.curation.fetching.failures import Throttled

MAX_WAIT_SECONDS = 60
DOWN_SECONDS = 60
# Timeouts in a row after which a host counts as down, by whether it has ever answered.
TIMEOUTS_UNTIL_DOWN = {False: 3, True: 12}
ERRORS_PER_PAUSE = 16
PAUSES_UNTIL_DOWN = 4
MIN_GAP_SECONDS, MAX_GAP_SECONDS = 0.02, 2.0


class Host:
    def __init__(self, limit: int) -> None:
        self.slots = asyncio.Semaphore(limit)
        self._paused_until = 0.0
        self._gap = 0.0
        self._last_start = 0.0
        self._last_answered_start = 0.0
        self._timeouts = 0
        self._errors = 0
        self._down_until = 0.0
        self._cause = "", ""

    async def turn(self) -> float:
        """Waits until the next request may start, and returns that time. Raises RowFailure if the host is down."""
        while (now := time.monotonic()) >= self._down_until:
            wait = max(self._paused_until, self._last_start + self._gap) - now
            if wait <= 0:
                self._last_start = now
                return now
            await asyncio.sleep(wait)
        raise HostDown(*self._cause)

    def answered(self, started: float) -> None:
        self._last_answered_start = max(self._last_answered_start, started)
        self._timeouts = self._errors = 0
        self._gap *= 0.98

    def throttled(self, failure: Throttled, tries: int) -> float:
        """Pauses the host and spaces later requests further apart. Returns the seconds of the pause."""
        now = time.monotonic()
        seconds = 0.5 * 2**tries if failure.seconds is None else failure.seconds
        if seconds > MAX_WAIT_SECONDS:
            self._give_up(failure, seconds)
            return seconds
        # One burst is refused many times, and one URL may be refused for ever: each counts once.
        if now >= self._paused_until and not tries:
            self._gap = min(max(2 * self._gap, MIN_GAP_SECONDS), MAX_GAP_SECONDS)
        self._paused_until = max(self._paused_until, now + seconds)
        return seconds

    def stalled(self, failure: RowFailure, started: float) -> None:
        """A URL used up its time. These end last, so they look like a run even when later requests were answered."""
        if started > self._last_answered_start:
            self._timeouts += 1
            if self._timeouts >= TIMEOUTS_UNTIL_DOWN[self._last_answered_start > 0]:
                self._give_up(failure, DOWN_SECONDS)

    def erred(self, failure: RowFailure) -> None:
        self._errors += 1
        pauses, beyond = divmod(self._errors, ERRORS_PER_PAUSE)
        if pauses >= PAUSES_UNTIL_DOWN:
            self._give_up(failure, DOWN_SECONDS)
        elif not beyond:
            self._paused_until = max(self._paused_until, time.monotonic() + 0.25 * 2**pauses)

    def _give_up(self, failure: RowFailure, seconds: float) -> None:
        self._cause = failure.reason, failure.detail
        self._down_until = max(self._down_until, time.monotonic() + seconds)


class HostDown(RowFailure):
    """Carries the reason of the failures before it, so that the ledger does not show which URLs came first."""
