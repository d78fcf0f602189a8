"""The record of a dataset's takedowns. It holds hashes, addresses and descriptors, and no pixels or texts."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, field_validator

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.store import Store
from pairloom.curation.dedup.reviews import Review
from pairloom.curation.fetching.spellings import URL_COLUMNS, UrlSet, normal_url
from pairloom.curation.filters.blocklists import Blocklists
from pairloom.curation.takedown.fingerprints import Fingerprint, FingerprintIndex

REASON = "takedown"
FORMAT = 1
FOLDER = "takedowns"
_REQUESTED, _MET_AGAIN = f"{FOLDER}/requested", f"{FOLDER}/met-again"
# Exists from before a removal is recorded until all that it covers is erased.
UNFINISHED = f"{FOLDER}/unfinished"


class Removal(BaseModel, frozen=True):
    format: int = FORMAT
    keys: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    """SHA-256 sums of the originals."""
    urls: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    fingerprints: dict[str, Fingerprint] = {}
    spared: tuple[str, ...] = ()
    """Images whose fingerprint resembles one of these, but whose pixels showed another picture."""

    @field_validator("urls")
    @classmethod
    def _in_normal_form(cls, urls: tuple[str, ...]) -> tuple[str, ...]:
        """Also when a record is loaded: earlier releases stored URLs as they were typed."""
        return tuple(sorted(set(map(normal_url, urls))))

    @classmethod
    def union(cls, removals: Iterable["Removal"]) -> Self:
        removals = list(removals)
        lists = {
            name: tuple(sorted({value for removal in removals for value in getattr(removal, name)}))
            for name in ("keys", "files", "urls", "hosts", "spared")
        }
        fingerprints = {key: known for removal in removals for key, known in removal.fingerprints.items()}
        return cls.model_validate(lists | {"fingerprints": dict(sorted(fingerprints.items()))})

    def covers(self, table: pa.Table) -> pa.ChunkedArray:
        """The rows of any stored table that stand for a removed image or URL."""
        covered = pa.chunked_array([pa.repeat(False, len(table))])
        for column, values in self._by_column.items():
            if column in table.column_names:
                covered = pc.or_(covered, pc.is_in(table[column], values))
        for column in set(URL_COLUMNS) & set(table.column_names):
            covered = pc.or_(covered, self._url_set.holds(table[column]))
        if "origin" in table.column_names:
            covered = pc.or_(covered, Blocklists(frozenset(self.hosts), frozenset()).blocks_hosts(table))
        return covered

    @cached_property
    def _by_column(self) -> dict[str, pa.Array]:
        keys, files = (pa.array(values, pa.string()) for values in (self.keys, self.files))
        return dict.fromkeys(KEY_COLUMNS, keys) | {"sha256": files}

    @cached_property
    def _url_set(self) -> UrlSet:
        return UrlSet(self.urls)


KEY_COLUMNS = ("key", "sample", "other", "name")


@dataclass(frozen=True)
class Takedowns:
    """The removals that were in force at one moment. Only their names travel to workers."""

    store: Store
    names: tuple[str, ...] = ()
    suspects: str | None = field(default=None, compare=False)
    """Once a job has checked its images: the path of a table of those that it holds out, if there are any."""

    @classmethod
    def read(cls, store: Store) -> Self:
        return cls(store, (*store.names(_REQUESTED), *store.names(_MET_AGAIN)))

    def __bool__(self) -> bool:
        return bool(self.names)

    @property
    def requests(self) -> str:
        """Changes when a person asks for a removal, and not when a crawl meets another copy."""
        return digest([name for name in self.names if name.startswith(_REQUESTED)])

    @property
    def removals(self) -> list[Removal]:
        return [self.store.read_record(name, Removal, FORMAT) for name in self.names]

    @property
    def removal(self) -> Removal:
        return _union(self)

    @property
    def fingerprint_index(self) -> FingerprintIndex:
        return _fingerprint_index(self)

    def is_spared(self, key: str, removed: str) -> bool:
        """Whether the takedown of `removed` compared their pixels. That says nothing of another takedown."""
        return any(removed in fingerprinted for fingerprinted in _spared(self).get(key, ()))

    def restored(self, reviews: Iterable[Review]) -> set[str]:
        """The images that a person has found different from a removed one."""
        removed = set(self.removal.keys)
        return {key for review in reviews if not review.same and review.pair & removed for key in review.pair - removed}


def record_removal(store: Store, removal: Removal, *, requested: bool) -> None:
    store.write(UNFINISHED, b"")
    store.put(_REQUESTED if requested else _MET_AGAIN, ".json", removal.model_dump_json(indent=1).encode())


@lru_cache(2)
def _union(takedowns: Takedowns) -> Removal:
    return Removal.union(takedowns.removals)


@lru_cache(2)
def _spared(takedowns: Takedowns) -> dict[str, list[frozenset[str]]]:
    spared: dict[str, list[frozenset[str]]] = {}
    for removal in takedowns.removals:
        fingerprinted = frozenset(removal.fingerprints)
        for key in removal.spared:
            spared.setdefault(key, []).append(fingerprinted)
    return spared


@lru_cache(2)
def _fingerprint_index(takedowns: Takedowns) -> FingerprintIndex:
    return FingerprintIndex(takedowns.removal.fingerprints)
