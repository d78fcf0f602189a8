"""A version of a dataset exists once its manifest does."""

import re
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from pairloom.curation.core.blobs import Blob, digest
from pairloom.curation.core.store import Store

FORMAT = 1
_FOLDER = "versions"


class StagedSplit(BaseModel, frozen=True):
    records: str
    """Path of a table with the RECORDS schema."""
    rows: int
    pairs: int
    urls: int


class Source(BaseModel, frozen=True):
    location: str
    settings: dict[str, Any]
    stored_with: str
    """Digest of the image settings under which it was staged."""
    splits: list[StagedSplit]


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

    def same_as(self, other: "Content") -> bool:
        """Whether a reader could tell them apart. How they were staged does not count."""
        return self._visible() == other._visible()

    def _visible(self) -> tuple[Any, ...]:
        locations = [[source.location for source in sources] for sources in (self.sources, self.excluded)]
        return self.settings, locations, self.parts, self.reference, self.detector, self.matches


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
        return self.first_identity or digest(self.parts)


def versions(store: Store) -> list[int]:
    return [int(match[1]) for name in store.names(_FOLDER) if (match := re.fullmatch(rf"{_FOLDER}/(\d+)\.json", name))]


def read_manifest(store: Store, version: int) -> Manifest:
    return store.read_record(manifest_name(version), Manifest, FORMAT)


def newest_manifest(store: Store) -> Manifest | None:
    existing = versions(store)
    return read_manifest(store, max(existing)) if existing else None


def all_manifests(store: Store) -> list[Manifest]:
    return [read_manifest(store, version) for version in sorted(versions(store))]


def publish_manifest(store: Store, manifest: Manifest) -> None:
    """Raises FileExistsError if another writer has published this version."""
    store.write(manifest_name(manifest.version), manifest.model_dump_json(indent=1).encode(), exclusive=True)


def replace_manifest(store: Store, manifest: Manifest) -> None:
    """Only a takedown may."""
    store.write(manifest_name(manifest.version), manifest.model_dump_json(indent=1).encode())


def manifest_name(version: int) -> str:
    return f"{_FOLDER}/{version:06}.json"
