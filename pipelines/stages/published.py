"""Finds what the previous version published of a segment, which spares a model work when staging is gone."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.errors import PairloomError, StoreUnavailable
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import Part
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.stage import Memo


class PartFiles(NamedTuple):
    samples: str
    embeddings: str | None
    regions: str | None


class PublishedParts(NamedTuple):
    """The list of parts is in a memo, because it grows with the dataset and this goes with every task."""

    memo: Memo

    @classmethod
    def of(cls, engine: Engine, parts: Sequence[Part]) -> Self:
        (memo := engine.memo()).write(
            [
                [part.segments, [blob and blob.path for blob in (part.samples, part.embeddings, part.regions)]]
                for part in parts
                if part.samples
            ]
        )
        return cls(memo)

    def files(self, segment: str) -> PartFiles | None:
        return _by_segment(self.memo).get(segment)

    def texts(self, segment: str) -> dict[str, list[dict[str, str]]]:
        """Of each of the segment's samples."""
        files = self.files(segment)
        if not (files and (samples := readable(self.memo.store, files.samples, ["sample", "texts", "home"]))):
            return {}
        own = samples.filter(pc.field("home") == segment)
        return dict(zip(own["sample"].to_pylist(), own["texts"].to_pylist(), strict=True))


def readable(store: Store, path: str | None, columns: Sequence[str] | None = None) -> pa.Table | None:
    """A table that is missing or damaged only costs the model's work."""
    with suppress(FileNotFoundError):
        try:
            return store.read_table(path, columns) if path else None
        except PairloomError as error:
            if isinstance(error, StoreUnavailable):
                raise
    return None


@lru_cache(maxsize=2)
def _by_segment(memo: Memo) -> dict[str, PartFiles]:
    return {segment: PartFiles(*files) for segments, files in memo.read() for segment in segments}
