"""Hosts and files that must stay out of a dataset."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.errors import UsageError
from pairloom.curation.fetching.urls import host_or_nothing, hosts_of
from pairloom.curation.filters.settings import FilterSettings
from pairloom.curation.sources.lists import lines_of

_PASTED_HOST = re.compile(r"(?:https?://)?(?:\*?\.)?([^\s/:@?#]+|\[[0-9a-f:.]+\])(?::\d+)?/?")
_HOST = re.compile(r"[\w-]+(\.[\w-]+)*|\[[0-9a-f:.]+\]", re.ASCII)


@dataclass(frozen=True)
class Blocklists:
    hosts: frozenset[str]
    hashes: frozenset[str]

    @classmethod
    def read(cls, settings: FilterSettings) -> Self:
        hashes = frozenset(map(_checked_hash, _entries(settings.blocked_hashes, "filter.blocked_hashes")))
        return cls(frozenset(map(checked_host, _entries(settings.blocked_hosts, "filter.blocked_hosts"))), hashes)

    def blocks_host(self, host: str) -> bool:
        """`host` is spelled as the HTTP client does: in lower case and ASCII."""
        labels = host.split(".")
        return any(".".join(labels[start:]) in self.hosts for start in range(len(labels)))

    def blocks_hosts(self, pairs: pa.Table) -> pa.Array:
        blocked = pa.repeat(False, len(pairs))
        for column in ("origin", "final_url") if self.hosts else ():
            hosts = hosts_of(pairs[column])
            listed = [host for host in pc.unique(hosts).drop_null().to_pylist() if self.blocks_host(host)]
            blocked = pc.or_(blocked, pc.is_in(hosts, pa.array(listed, pa.string())))
        return blocked

    def blocks_hashes(self, pairs: pa.Table) -> pa.Array:
        if not self.hashes:
            return pa.repeat(False, len(pairs))
        return pa.array([sha256 in self.hashes for sha256 in pairs["sha256"].to_pylist()], pa.bool_())


def _entries(values: Sequence[str], setting: str) -> Iterator[str]:
    for value in values:
        yield from lines_of(value[1:], setting) if value.startswith("@") else [value]


def checked_host(entry: str, setting: str = "filter.blocked_hosts") -> str:
    # People paste whole addresses and wildcards. An entry that can match nothing would let the host through.
    match = _PASTED_HOST.fullmatch(entry.lower())
    if not (match and _HOST.fullmatch(host := host_or_nothing(f"http://{match[1]}"))):
        raise UsageError(f"{setting}: {entry[:200]!r} is not a host name")
    return host


def _checked_hash(entry: str) -> str:
    # sha256sum prints the file's name after the sum.
    match = re.fullmatch(r"([0-9a-f]{64})(?:\s.*)?", entry.lower())
    if not match:
        raise UsageError(f"filter.blocked_hashes: {entry[:200]!r} is not a SHA-256 sum")
    return match[1]
