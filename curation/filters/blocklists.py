"""Hosts and files that must stay out of a dataset."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import fsspec
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.credentials import avoid_metadata_probes
from pairloom.curation.errors import UsageError
from pairloom.curation.fetching.urls import hosts_of
from pairloom.curation.filters.settings import FilterSettings


def lines_of(url: str, setting: str) -> list[str]:
    """The entries of a list file, without blank lines and # comments."""
    avoid_metadata_probes(url)
    try:
        with fsspec.open(url, "rt", encoding="utf-8-sig") as file:
            lines = [entry for line in file if (entry := line.strip())]
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"{setting}: cannot read {url} as UTF-8 text: {error}") from None
    # What a failed export leaves must not lift a block.
    if not lines:
        raise UsageError(f"{setting}: {url} is empty; if that is meant, put a # comment in it")
    return [line for line in lines if not line.startswith("#")]


@dataclass(frozen=True)
class Blocklists:
    hosts: frozenset[str]
    hashes: frozenset[str]

    @classmethod
    def read(cls, settings: FilterSettings) -> Self:
        hashes = frozenset(map(_checked_hash, _entries(settings.blocked_hashes, "filter.blocked_hashes")))
        return cls(frozenset(map(checked_host, _entries(settings.blocked_hosts, "filter.blocked_hosts"))), hashes)

    def blocks_host(self, host: str) -> bool:
        labels = _ascii(host).split(".")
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


def _ascii(host: str) -> str:
    return ".".join(
        label if label.isascii() else "xn--" + label.encode("punycode").decode() for label in host.split(".")
    )


def checked_host(entry: str, setting: str = "filter.blocked_hosts") -> str:
    # People paste whole addresses and wildcards. An entry that can match nothing would let the host through.
    match = re.fullmatch(r"(?:https?://)?(?:\*?\.)?([\w-]+(?:\.[\w-]+)*|\[[0-9a-f:.]+\])\.?(?::\d+)?/?", entry.lower())
    if not match:
        raise UsageError(f"{setting}: {entry!r} is not a host name")
    return _ascii(match[1])


def _checked_hash(entry: str) -> str:
    # sha256sum prints the file's name after the sum.
    match = re.fullmatch(r"([0-9a-f]{64})(?:\s.*)?", entry.lower())
    if not match:
        raise UsageError(f"filter.blocked_hashes: {entry!r} is not a SHA-256 sum")
    return match[1]
