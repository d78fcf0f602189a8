"""A version of a dataset exists once its manifest does."""

import json
import re
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from pairloom.curation.core.blobs import Blob, digest
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.pages import read_pages, store_pages
from pairloom.curation.dataset.paths import SourcePaths

FORMAT = 2
# A tar of format 1 may hold texts that its version has dropped, and paths of the machine that wrote it.
SHARD_FORMAT = 2
_FOLDER = "versions"


class StagedSplit(BaseModel, frozen=True):
    records: str
    """Path of a table with the RECORDS schema."""
    start: int | None = None
    """Its first row, if it shares the table with other splits."""
    rows: int
    pairs: int
    urls: int
    piece: str | None = None
    """Names its place in its source."""
    bundle: str | None = None
    """Names all that was read together with it, with the content."""
    fetched: str | None = None
    """The same records with their downloads filled in."""
    settled_under: str | None = None
    """Names the rules under which it was fetched, unless a URL failed for a temporary cause."""
    restored: bool = False
    """Whether the records were made from the ledger, and not from the source."""
    carried: dict[str, int] = {}
    """By failure, the rows that keep an earlier version's image because theirs could not be read."""

    @property
    def tables(self) -> set[str]:
        return {self.records, self.fetched or self.records}


class Source(BaseModel, frozen=True):
    location: str
    settings: dict[str, Any]
    stored_with: str
    """Digest of the image settings under which it was staged."""
    splits: list[StagedSplit]
    notes: dict[str, dict[str, int]] = {}
    """What its readers guessed and left unused."""

    @property
    def pair_count(self) -> int:
        return sum(split.pairs for split in self.splits)


class Reference(BaseModel, frozen=True):
    model: str
    revision: str
    preprocessing: str
    precision: str
    scale: float
    bias: float


class PinnedDetector(BaseModel, frozen=True):
    model: str
    revision: str
    precision: str
    listed: str | None = None
    """Digest of the categories, if some came from a file."""


class Part(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """One shard with its tables. A part whose pairs were all turned away has only a ledger."""

    segments: list[str] = Field(alias="homes")
    pair_count: int
    sample_count: int
    captioned_count: int
    """Samples with a text to train on."""
    ledger: Blob
    shard: Blob | None = None
    samples: Blob | None = None
    embeddings: Blob | None = None
    regions: Blob | None = None
    """A table with the REGIONS schema: in the samples' order, and each sample's best first."""
    shard_format: int = 1
    waiting_texts: int = 0
    """Those that its samples have gained since the tar was written."""

    @property
    def blobs(self) -> list[Blob]:
        return [blob for blob in (self.ledger, self.shard, self.samples, self.embeddings, self.regions) if blob]


class Content(BaseModel, frozen=True):
    settings: dict[str, Any]
    sources: list[Source]
    excluded: list[Source]
    """Evaluation sources, whose images are kept out."""
    parts: list[Part]
    reference: Reference | None
    detector: PinnedDetector | None = None
    dedup: dict[str, Any]
    """What the near-duplicate stage froze and stored for later versions."""
    matches: list[str]
    """Paths of tables with the MATCHES schema."""
    carried: str | None = None
    """Path of what staging holds for the next job."""

    @property
    def paths(self) -> SourcePaths:
        return SourcePaths(source.location for source in (*self.sources, *self.excluded))

    def same_as(self, other: "Content") -> bool:
        """Whether their settings, sources and tables are the same. How they were staged does not count."""
        return self._visible() == other._visible()

    def _visible(self) -> tuple[Any, ...]:
        locations = [[source.location for source in sources] for sources in (self.sources, self.excluded)]
        return self.settings, locations, self.parts, self.reference, self.detector


class Manifest(Content, frozen=True):
    format: int = FORMAT
    version: int
    created: datetime
    report: Blob
    report_page: Blob
    first_identity: str | None = None
    """Set once a takedown has changed the parts."""

    @property
    def identity(self) -> str:
        """Tells this version from another of the same number. A takedown does not change it."""
        # Runs store it, so it is made of the fields of format 1.
        added = {"shard_format", "waiting_texts"}
        return self.first_identity or digest([part.model_dump(mode="json", exclude=added) for part in self.parts])


class _Head(BaseModel, extra="allow"):
    """A manifest without its pages."""


def versions(store: Store) -> list[int]:
    return [int(match[1]) for name in store.names(_FOLDER) if (match := re.fullmatch(rf"{_FOLDER}/(\d+)\.json", name))]


def read_manifest(store: Store, version: int) -> Manifest:
    name = manifest_name(version)
    try:
        return Manifest.model_validate(read_pages(store, store.read_record(name, _Head, FORMAT).model_dump(), set()))
    except (ValueError, LookupError):
        raise store.damaged(name, "a field is missing or of the wrong kind") from None


def pages_of(store: Store, version: int) -> set[str]:
    """The other files that its manifest is stored in."""
    paths: set[str] = set()
    read_pages(store, store.read_json(manifest_name(version)), paths)
    return paths


def newest_manifest(store: Store) -> Manifest | None:
    existing = versions(store)
    return read_manifest(store, max(existing)) if existing else None


def all_manifests(store: Store) -> list[Manifest]:
    return [read_manifest(store, version) for version in sorted(versions(store))]


def publish_manifest(store: Store, manifest: Manifest) -> None:
    """Raises FileExistsError if another writer has published this version."""
    store.write(manifest_name(manifest.version), _stored_head(store, manifest), exclusive=True)


def replace_manifest(store: Store, manifest: Manifest) -> None:
    """Only a takedown may."""
    store.write(manifest_name(manifest.version), _stored_head(store, manifest))


def manifest_name(version: int) -> str:
    return f"{_FOLDER}/{version:06}.json"


def _stored_head(store: Store, manifest: Manifest) -> bytes:
    """The caller holds the exclusive lock, so that `gc` cannot take the pages before the head names them."""
    document = manifest.model_dump(mode="json") | {"format": FORMAT}
    return json.dumps(store_pages(store, document), indent=1).encode()
