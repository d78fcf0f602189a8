"""Waits out a store that is overloaded, for longer than its own library does."""

import random
import time
from collections.abc import Callable
from functools import wraps
from itertools import count

PATIENCE_SECONDS = 300
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 10
_PASSING_STATUSES = (429, 500, 502, 503, 504)
# By name, since each comes from a library that may not be installed.
_BROKEN_TRANSFERS = {
    *("ConnectionResetError", "ConnectionClosedError", "ServerDisconnectedError"),
    *("ClientPayloadError", "IncompleteReadError", "ReadTimeoutError"),
}


def patient[**P, T](request: Callable[P, T]) -> Callable[P, T]:
    """For a request that can be made twice without harm."""

    @wraps(request)
    def repeated(*arguments: P.args, **options: P.kwargs) -> T:
        deadline, attempts = time.monotonic() + PATIENCE_SECONDS, count()
        while True:
            try:
                return request(*arguments, **options)
            except Exception as error:
                if not _is_passing(error) or time.monotonic() > deadline:
                    raise
            # At random, so that the readers that were turned away together do not come back together.
            time.sleep(random.uniform(0.5, 1) * min(_LONGEST_PAUSE_SECONDS, _FIRST_PAUSE_SECONDS * 2 ** next(attempts)))

    return repeated


def _is_passing(error: BaseException | None) -> bool:
    """A refusal, a missing file and an address where nobody listens are not."""
    if error is None:
        return False
    response = getattr(error, "response", None)
    from_s3 = response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None
    status = from_s3 or getattr(error, "status", None) or getattr(error, "code", None)
    is_broken = any(kind.__name__ in _BROKEN_TRANSFERS for kind in type(error).__mro__)
    return is_broken or status in _PASSING_STATUSES or _is_passing(error.__cause__)
