"""What a stage's steps use: blocks of rows for the next step, and a count for the progress bar."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pairloom.curation.core.tables import stable_hashes
from pairloom.pipelines.engine.meters import advance

__all__ = ["Block", "advance", "by_hash", "by_value"]


class Block(NamedTuple):
    """Rows on their way to the next step, which gets all blocks of one `key` as one table for each `tag`."""

    key: str
    tag: str
    table: pa.Table


def by_value(table: pa.Table, column: str, tag: str) -> Iterator[Block]:
    """One block for each value in the column."""
    encoded = table[column].combine_chunks().dictionary_encode()
    return _blocks(table, encoded.indices.to_numpy(), encoded.dictionary.to_pylist(), tag)


def by_hash(table: pa.Table, column: str, buckets: int, tag: str) -> Iterator[Block]:
    """Spreads rows over buckets so that equal strings meet."""
    return _blocks(table, stable_hashes(table[column]) % buckets, [f"{bucket:06}" for bucket in range(buckets)], tag)


def _blocks(table: pa.Table, groups: np.ndarray, keys: Sequence[str], tag: str) -> Iterator[Block]:
    order = np.argsort(groups, kind="stable")
    ordered = table.combine_chunks().take(order)
    for group, start, count in zip(*np.unique(groups[order], return_index=True, return_counts=True), strict=True):
        yield Block(keys[group], tag, ordered.slice(start, count))
