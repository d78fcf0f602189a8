"""How steps learn the paths that they need, without carrying a list that grows with the dataset."""

import json
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import stable_hashes
from pairloom.curation.dedup.plan import segment_buckets
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.stages.near_duplicates.findings import Described

_OFFSET = np.dtype("<i8")


class ScratchList(NamedTuple):
    """JSON values in a scratch file, after a table of where each starts. A plan writes it, and a task reads its own."""

    store: Store
    path: str

    @classmethod
    def new(cls, engine: Engine) -> Self:
        return cls(engine.store, engine.scratch_name())

    def write(self, values: Iterable[Any]) -> None:
        texts = [json.dumps(value).encode() for value in values]
        starts = np.array([*accumulate(map(len, texts), initial=_OFFSET.itemsize * (len(texts) + 1))], _OFFSET)
        self.store.write(self.path, b"".join([starts.tobytes(), *texts]))

    def read(self, number: int) -> Any:
        [bounds] = self.store.read_ranges([(self.path, _OFFSET.itemsize * number, 2 * _OFFSET.itemsize)])
        start, stop = np.frombuffer(bounds, _OFFSET).tolist()
        return json.loads(*self.store.read_ranges([(self.path, start, stop - start)]))


@lru_cache(8)
def _length(listed: ScratchList) -> int:
    [first] = listed.store.read_ranges([(listed.path, 0, _OFFSET.itemsize)])
    return int(np.frombuffer(first, _OFFSET)[0]) // _OFFSET.itemsize - 1


class SegmentList(NamedTuple):
    """Segments, in the buckets that `by_hash` gives their names."""

    listed: ScratchList

    def write(self, segments: Collection[Described]) -> None:
        values: list[list[Described]] = [[] for _ in range(segment_buckets(sum(at.size for at in segments)))]
        for segment, bucket in zip(segments, _buckets([at.name for at in segments], len(values)), strict=True):
            values[bucket].append(segment)
        self.listed.write(values)

    @property
    def buckets(self) -> int:
        return _length(self.listed)

    def bucket(self, number: int) -> dict[str, Described]:
        return {segment.name: segment for segment in map(Described.from_json, self.listed.read(number))}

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
