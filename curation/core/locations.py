"""Paths and fsspec URLs, as users give them."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import fsspec

from pairloom.curation.core import roots
from pairloom.curation.core.credentials import avoid_metadata_probes, masked

_EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs"}


Location = str | os.PathLike[str]


def listed(locations: Location | Sequence[Location], name: Callable[[Any], Any] = os.fspath) -> list[Any]:
    return [name(at) for at in ([locations] if isinstance(locations, str | os.PathLike) else locations)]


def file_system_of(url: str, **options: Any) -> tuple[Any, str]:
    if masked(url) != url:
        raise ValueError("credentials go in the environment, such as AWS_SECRET_ACCESS_KEY, and not in this URL")
    roots.require(url)
    avoid_metadata_probes(url)
    try:
        return fsspec.url_to_fs(url, use_listings_cache=False, **options)
    except ImportError:
        if extra := _EXTRAS.get(url.partition("://")[0]):
            raise ImportError(f"install pairloom with its `{extra}` extra") from None
        raise
