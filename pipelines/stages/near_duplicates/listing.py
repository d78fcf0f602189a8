"""How steps learn the paths that they need, without carrying a list that grows with the dataset."""

import json
import uuid
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import stable_hashes
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.stages.near_duplicates.describe import Described

_OFFSET = np.dtype("<i8")


class Listing(NamedTuple):
    """JSON values in a scratch file, after a table of where each starts. A task reads only its own."""

    store: Store
    path: str
    length: int

    @classmethod
    def of(cls, engine: Engine, values: Iterable[Any]) -> Self:
        texts = [json.dumps(value).encode() for value in values]
        starts = np.array([*accumulate(map(len, texts), initial=_OFFSET.itemsize * (len(texts) + 1))], _OFFSET)
        path = engine.store.write(f"{engine.scratch}/{uuid.uuid4().hex}", b"".join([starts.tobytes(), *texts])).path
        return cls(engine.store, path, len(texts))

    def read(self, number: int) -> Any:
        [bounds] = self.store.read_ranges([(self.path, _OFFSET.itemsize * number, 2 * _OFFSET.itemsize)])
        start, stop = np.frombuffer(bounds, _OFFSET).tolist()
        return json.loads(*self.store.read_ranges([(self.path, start, stop - start)]))


class SegmentListing(NamedTuple):
    """Segments, in the buckets that `by_hash` gives their names."""

    listing: Listing

    @classmethod
    def of(cls, engine: Engine, segments: Sequence[Described], buckets: int) -> Self:
        values: list[list[Described]] = [[] for _ in range(buckets)]
        for segment, bucket in zip(segments, _buckets([at.name for at in segments], buckets), strict=True):
            values[bucket].append(segment)
        return cls(Listing.of(engine, values))

    @property
    def buckets(self) -> int:
        return self.listing.length

    def bucket(self, number: int) -> dict[str, Described]:
        return {segment.name: segment for segment in map(Described.from_json, self.listing.read(number))}

    def named(self, name: str) -> Described:
        return self.bucket(*_buckets([name], self.buckets))[name]


def _buckets(names: list[str], buckets: int) -> list[int]:
    return (stable_hashes(pa.chunked_array([names], pa.string())) % buckets).tolist()


def batched[ItemT](items: Iterable[ItemT], weight: Callable[[ItemT], int], size: int) -> list[list[ItemT]]:
    """Small segments share a task, so that the blocks which it sends are not tiny."""
    batches: dict[int, list[ItemT]] = {}
    total = 0
    for item in items:
        batches.setdefault(total // size, []).append(item)
        total += weight(item)
    return list(batches.values())
