"""A lane's streams, one for each pool, as one."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pairloom.curation.core.tables import with_columns
from pairloom.curation.selection.samples import Offer, concatenated
from pairloom.curation.selection.stream import Stream


class Blend:
    """Their rows alternate evenly, so that the rows of a rank lie in one piece of each stream."""

    def __init__(self, streams: Sequence[Stream], rows: Sequence[int]) -> None:
        self._streams = streams
        self._order = np.argsort(np.concatenate([(np.arange(count) + 0.5) / count for count in rows]), kind="stable")
        self._pools = np.repeat(np.arange(len(rows)), rows)[self._order]
        self._own_rows = np.concatenate([np.arange(count) for count in rows])[self._order]

    def offer(self, step: int) -> Offer:
        """With the column `pool`."""
        offers = [stream.offer(step) for stream in self._streams]
        pairs, reference = concatenated(offers).rows(self._order) if len(offers) > 1 else offers[0]
        return Offer(with_columns(pairs, pool=pa.array(self._pools)), reference)

    def jpegs(self, step: int, rows: np.ndarray) -> list[bytes]:
        pools, own_rows = self._pools[rows], self._own_rows[rows]
        by_pool = {pool: iter(self._streams[pool].jpegs(step, own_rows[pools == pool])) for pool in set(pools.tolist())}
        return [next(by_pool[pool]) for pool in pools.tolist()]
