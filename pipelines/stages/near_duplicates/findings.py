"""What the search for copies knows about each segment: between its stages, and between versions."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import Manifest
from pairloom.curation.dedup.descriptor import DESCRIPTOR
from pairloom.curation.dedup.entries import CODES, entries_of, with_keys, without_keys
from pairloom.curation.dedup.index import Scan
from pairloom.curation.dedup.reviews import Contender
from pairloom.curation.dedup.runs import StoredIndex
from pairloom.pipelines.stages.segments import Segment


class Decided(NamedTuple):
    """What a version stores for one segment: the keys that were compared, and their MATCHES."""

    compared: str
    matches: str


class DedupRecord(BaseModel):
    """A manifest's `dedup`. The dictionaries are by segment."""

    descriptor: str = DESCRIPTOR
    rules: str | None = None
    excluded: str | None = None
    reviews: str | None = None
    """These three are digests of what the decisions were made under."""
    reviewed: list[str] = []
    """The segments that hold a reviewed image, or its survivor."""
    images: dict[str, str] = {}
    sizes: dict[str, int] = {}
    codes: dict[str, str] = {}
    decided: dict[str, Decided] = {}
    index: dict[str, Any] | None = None

    @classmethod
    def of(cls, manifest: Manifest | None) -> Self:
        record = cls.model_validate(manifest.dedup if manifest else {})
        return record if record.descriptor == DESCRIPTOR else record.model_copy(update={"codes": {}})


class Described(NamedTuple):
    """One segment's tables."""

    name: str
    images: str
    size: int
    codes: str
    """Empty if only reviews decide."""
    compared: str
    """The keys of the images that stay, to be compared with one another."""
    undecided: int
    """How many of them are to be searched for."""
    overlaps: str | None = None
    """MATCHES rows for the images that do not stay."""
    carried: str | None = None
    """The previous version's matches that still hold."""
    settled: Decided | None = None
    """The previous version's decisions, without the images that have left."""
    has_lost: bool = False

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> Self:
        segment = cls(*fields)
        return segment._replace(settled=segment.settled and Decided(*segment.settled))

    def entries(self, store: Store, scan: Scan) -> pa.Table:
        """Of its images that are not known to be copies."""
        read = cache(store.read_table)
        keys = _unmerged(read(self.compared), read(self.carried)) if self.carried else read(self.compared)
        settled = _unmerged(*map(read, self.settled))["key"] if self.settled else None
        return entries_of(with_keys(read(self.images), keys["key"]), read(self.codes), scan, settled)


class ReviewedImage(NamedTuple):
    contender: Contender
    survivor: str
    survivor_segment: str


class Findings(BaseModel):
    """Each stage fills in some more."""

    previous: DedupRecord
    earlier: dict[str, Decided]
    """The previous version's decisions, unless they were made under other rules."""
    changed: dict[str, Segment] = {}
    gone: set[str] | None = None
    """None for all that are not among the changed."""
    held_out: dict[str, tuple[str, ...]] = {}
    """The staged entries of each evaluation source."""
    segments: dict[str, Described] = {}
    index: StoredIndex | None = None
    is_damaged: bool = False
    """Whether the index has proved unusable."""
    links: list[Any] = []
    """What verification gave for each segment."""
    found: dict[str, str] = {}
    """The new matches."""
    reviewed: dict[str, ReviewedImage] = {}
    """The reviewed images and their survivors, by key."""
    matches: dict[str, str] = {}
    touched: set[str] = set()

    @property
    def tables(self) -> dict[str, str]:
        """The IMAGES table of every segment."""
        known = {} if self.gone is None else self.previous.images
        tables = {name: table for name, table in known.items() if name not in (self.gone or ())}
        return dict(sorted((tables | {name: segment.table for name, segment in self.changed.items()}).items()))

    @property
    def excluded(self) -> str:
        return digest(list(self.held_out.items()))

    @property
    def images(self) -> int:
        return sum(segment.size for segment in self.segments.values())

    @property
    def undecided(self) -> int:
        return sum(segment.undecided for segment in self.segments.values())

    @property
    def vanished(self) -> list[str]:
        return sorted(self.earlier.keys() - self.segments.keys())


def survivors_of(store: Store, decided: Decided | None) -> pa.Table:
    return _unmerged(*map(store.read_table, decided)) if decided else CODES.empty_table().select(["key"])


def _unmerged(keys: pa.Table, matches: pa.Table) -> pa.Table:
    return without_keys(keys, matches["key"].filter(pc.equal(matches["verdict"], "merged")))
