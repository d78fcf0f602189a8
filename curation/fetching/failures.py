"""Why a URL gave no image, and whether asking again could help."""

import time
from collections import Counter
from email.utils import mktime_tz, parsedate_tz

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.errors import PairloomError, RowFailure
from pairloom.curation.fetching.settings import FetchSettings

# The next run tries these again.
TEMPORARY = frozenset(
    {"timeout", "dns_error", "connection_error", "tls_error", "proxy_error", "rate_limited", "robots_unavailable"}
    | {f"http_{status}" for status in (408, 425, *range(500, 600))}
)
# Our own decisions, which stand until the settings behind them change.
REFUSALS = frozenset({"private_address", "too_large", "robots_disallowed", "opted_out"})
# Put off until a later round of the same job, so no ledger has it.
DEFERRED = "deferred"
# Fewer failures than this say nothing about the network.
MIN_FAILURES_TO_STOP = 5


class Throttled(RowFailure):
    """The host asked us to slow down."""

    host = ""

    def __init__(self, status: int, retry_after: str) -> None:
        super().__init__("rate_limited" if status == 429 else f"http_{status}")
        self.seconds = _seconds(retry_after)


class Deferred(RowFailure):
    """A redirect leads to a host whose limit other workers are using."""

    def __init__(self, target: str | None = None) -> None:
        """Without a `target` from which to go on, the URL must be followed from its start."""
        super().__init__(DEFERRED)
        self.target = target


def refusal_rules(settings: FetchSettings) -> str:
    return digest(settings.allow_private, settings.max_bytes, settings.opt_outs, settings.user_agent)


def status_failure(status: int, retry_after: str) -> RowFailure:
    if status == 429 or (status == 503 and retry_after):
        return Throttled(status, retry_after)
    return RowFailure("proxy_error", "the proxy wants a password") if status == 407 else RowFailure(f"http_{status}")


def check_failure_share(temporary: Counter[str], urls: int, settings: FetchSettings) -> None:
    if temporary.total() >= max(MIN_FAILURES_TO_STOP, settings.max_failure_share * urls):
        causes = ", ".join(f"{count:,} {reason}" for reason, count in temporary.most_common())
        raise PairloomError(
            f"nothing was published, because {temporary.total():,} of {urls:,} URLs failed for a temporary cause "
            f"({causes}). Run the same command again to retry only those, or raise fetch.max_failure_share"
        )


def _seconds(retry_after: str) -> float | None:
    """Retry-After holds either seconds or a date."""
    try:
        date = parsedate_tz(retry_after)
        return max(0.0, mktime_tz(date) - time.time() if date else float(retry_after))
    except (ValueError, OverflowError):
        return None
