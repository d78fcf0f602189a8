"""One published version of a dataset."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from pairloom.curation.core.blobs import Blob
from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.curation.core.locations import Location
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import Manifest, read_manifest, versions
from pairloom.curation.dataset.packs import read_jpegs
from pairloom.curation.dataset.schemas import LEDGER, REGIONS, SAMPLES


class Dataset:
    def __init__(self, store: Store, manifest: Manifest) -> None:
        self.store = store
        self.manifest = manifest

    def __repr__(self) -> str:
        return f"Dataset({self.url!r}, version={self.version})"

    def __fspath__(self) -> str:
        return self.url

    def __len__(self) -> int:
        return sum(part.sample_count for part in self.manifest.parts)

    @property
    def url(self) -> str:
        return self.store.url()

    @property
    def version(self) -> int:
        return self.manifest.version

    @property
    def shards(self) -> list[str]:
        return [self.store.url(part.shard.path) for part in self.manifest.parts if part.shard]

    @property
    def report_page(self) -> str:
        return self.store.url(self.manifest.report_page.path)

    def report(self) -> dict[str, Any]:
        return self.store.read_json(self.manifest.report.path)

    def ledger(self) -> pa.Table:
        """One row for every input pair, in input order."""
        return self._joined((part.ledger for part in self.manifest.parts), LEDGER).sort_by("position")

    def samples(self) -> pa.Table:
        return self._joined((part.samples for part in self.manifest.parts), SAMPLES)

    def regions(self) -> pa.Table:
        """Boxes are [x0, y0, x1, y1], from 0 to 1. Empty unless the dataset was curated with `--regions`."""
        return self._joined((part.regions for part in self.manifest.parts), REGIONS)

    def embeddings(self) -> pa.Table:
        """Empty unless the dataset was curated with `--embed`."""
        vector = pa.list_(pa.float32())
        schema = pa.schema({"sample": pa.string(), "image_embedding": vector, "text_embeddings": pa.list_(vector)})
        return self._joined((part.embeddings for part in self.manifest.parts), schema)

    def jpegs(self, samples: pa.Table) -> list[bytes]:
        """The stored image of each given row of `samples()`."""
        return read_jpegs(self.store, samples)

    def _joined(self, blobs: Iterable[Blob | None], schema: pa.Schema) -> pa.Table:
        def tables() -> Iterator[pa.Table]:
            yield schema.empty_table()
            yield from (self.store.read_table(blob.path, schema.names).cast(schema) for blob in blobs if blob)

        return pa.concat_tables(tables())


def open_dataset(url: Location, version: int | None = None) -> Dataset:
    """Opens a version of a dataset: by default the newest, or the one that a given `Dataset` stands for."""
    if version is None and isinstance(url, Dataset):
        version = url.version
    store = Store(url)
    existing = versions(store)
    if not existing:
        raise PairloomError(f"{store.url()} is not a dataset: no version has been published there")
    if version is not None and version not in existing:
        raise PairloomError(f"{store.url()} has no version {version}; its newest is {max(existing)}")
    return Dataset(store, read_manifest(store, version or max(existing)))


def as_source(location: Location) -> str:
    """A source is known by its location, so a dataset is read as its newest version."""
    if isinstance(location, Dataset) and location.version != max(versions(location.store)):
        raise UsageError(f"a source is read as its newest version, which {location!r} is not; give its url")
    return os.fspath(location)
