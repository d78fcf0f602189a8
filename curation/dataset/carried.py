"""What a job leaves in staging so that the next one need only look at what is new. Without it, that does everything."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from pydantic import BaseModel

from pairloom.curation.core.blobs import NAME_LENGTH
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.hash_index import HashRun
from pairloom.curation.dataset.manifest import Manifest

FOLDER = "staging/carried"


class MergedSegment(NamedTuple):
    """A segment's pairs as they were before any model judged them."""

    name: str
    table: str
    images: int
    rows: int
    unjudged: str
    """The same table, unless it holds a placeholder: more pairs may change that verdict."""


class Carried(BaseModel, frozen=True):
    basis: str | None = None
    """Names all else that the version's verdicts depend on. A job with another basis can use only `urls`."""
    urls: dict[str, list[HashRun]] = {}
    """For each folder of outcomes, the index from a URL to its files."""
    keys: list[HashRun] = []
    """From an image's key to its segment."""
    images: dict[str, tuple[str, int]] = {}
    """Each segment's IMAGES table, and its length."""
    merged: list[MergedSegment] = []
    evaluation: dict[str, list[tuple[str, str, int, int]]] = {}
    """The segments of each evaluation source."""
    summaries: dict[str, str] = {}
    """Of parts by their ledger, and of groups of summaries by their digest."""

    def files(self) -> Iterator[str]:
        for runs in (self.keys, *self.urls.values()):
            yield from (path for run in runs for path in run.files.values())
        yield from (path for path, _ in self.images.values())
        yield from (path for segment in self.merged for path in (segment.table, segment.unjudged))
        yield from (path for segments in self.evaluation.values() for _, path, _, _ in segments)
        yield from self.summaries.values()

    def stored(self, store: Store) -> str:
        return store.put(FOLDER, ".json", self.model_dump_json().encode()).path


def read_carried(store: Store, manifest: Manifest | None) -> Carried:
    """An empty one if it is gone or damaged."""
    if manifest and manifest.carried:
        with suppress(FileNotFoundError):
            content = store.read(manifest.carried)
            if hashlib.sha256(content).hexdigest()[:NAME_LENGTH] in manifest.carried:
                return Carried.model_validate_json(content)
    return Carried()


def carried_files(store: Store, manifest: Manifest) -> set[str]:
    return {manifest.carried, *read_carried(store, manifest).files()} if manifest.carried else set()
