"""The folders that a job may read and write, when whoever started it has set a limit.

The limit travels in the environment, so that it also holds in the job's worker processes.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from urllib.parse import unquote

from fsspec.implementations.local import LocalFileSystem

from pairloom.curation.core.errors import UsageError

VARIABLE = "PAIRLOOM_ROOTS"
Roots = tuple[str, ...]
_URL = re.compile(r"(?!file:|local:)[a-zA-Z][\w+.-]+://")
_applied: ContextVar[Roots | None] = ContextVar("roots", default=None)


def canonical(location: str) -> str:
    """A local path with its links resolved, or a URL without its last slash."""
    if is_url(location):
        return location.rstrip("/")
    return os.path.realpath(LocalFileSystem._strip_protocol(location))


def is_url(location: str) -> bool:
    return bool(_URL.match(location))


def is_under(location: str, roots: Sequence[str]) -> bool:
    """`roots` are canonical."""
    # fsspec reads `::` as a chain of file systems, and some stores resolve `..` themselves.
    if "::" in location or "\0" in location or (is_url(location) and ".." in unquote(location).split("/")):
        return False
    return f"{canonical(location)}/".startswith(tuple(f"{root.rstrip('/')}/" for root in roots))


def current() -> Roots | None:
    """None if there is no limit."""
    return _applied.get() or _parsed(os.environ.get(VARIABLE))


@contextmanager
def applied(roots: Roots | None) -> Iterator[None]:
    """For processes that do not inherit a job's environment: a cluster's workers, and the service itself."""
    token = _applied.set(roots)
    try:
        yield
    finally:
        _applied.reset(token)


def allows(location: str) -> bool:
    roots = current()
    return roots is None or is_under(location, roots)


def require(location: str) -> None:
    if not allows(location):
        raise UsageError(f"{location} is outside the folders that this job may use")


@lru_cache(maxsize=1)
def _parsed(value: str | None) -> Roots | None:
    return tuple(map(canonical, json.loads(value))) if value else None
