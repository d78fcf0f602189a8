"""Keeps the number of blocks in a shuffle in proportion to its rows.

S senders and B buckets make S x B blocks, and both grow with the rows: at a billion a block would hold a few. So a
large shuffle has two levels. A sender joins its small blocks into a few large ones, one for each *route*. A
*relay* gets one route from one *group* of senders, and sends each key its rows from the whole group as one block.
"""

import math
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pairloom.pipelines.engine.steps import Block, by_value

ROWS_PER_BUCKET = 250_000
USEFUL_ROWS = 128
"""In a smaller block, the block costs more than its rows."""
FEW_BLOCKS = 65_536
MANY_TASKS = 4096
# A relay gets at most their product in rows, which is about a bucket's.
ROWS_PER_ROUTE = 1024
SENDERS_PER_GROUP = 256

DIRECT = "="
"""Before the key of a block that its relay only has to pass on."""
_KEY_COLUMN = "pairloom:key"


class Relays(NamedTuple):
    routes: int
    groups: int


def bucket_count(rows: int, workers: int) -> int:
    return workers * max(1, math.ceil(rows / ROWS_PER_BUCKET / workers))


def needs_relays(tasks: int, rows: int, workers: int) -> bool:
    # Some stages count tables and not rows, so the tasks alone can decide.
    return tasks > MANY_TASKS or tasks * bucket_count(rows, workers) > max(FEW_BLOCKS, rows / USEFUL_ROWS)


def relays_for(senders: int, rows: int) -> Relays:
    """For one sender of `rows` among so many. Powers of two, so that senders of about one size share their relays."""
    return Relays(_power_of_two(rows / ROWS_PER_ROUTE), _power_of_two(senders / SENDERS_PER_GROUP))


def to_relays(blocks: Iterable[Block], sender: str, senders: int) -> Iterator[Block]:
    """The first level."""
    small: list[Block] = []
    rows = 0
    for block in blocks:
        # An empty block still makes its key's step run, and has no row to carry the key.
        if not 0 < len(block.table) < USEFUL_ROWS:
            yield block._replace(key=DIRECT + block.key)
            continue
        small.append(block)
        rows += len(block.table)
        if rows >= ROWS_PER_BUCKET:
            yield from _joined(small, sender, relays_for(senders, rows))
            small, rows = [], 0
    yield from _joined(small, sender, relays_for(senders, rows))


def from_relay(tables: Iterable[tuple[str, pa.Table]]) -> Iterator[Block]:
    """The second level, for the tables that one relay received, with their tags."""
    for alike in _alike(Block("", tag, table) for tag, table in tables):
        for block in by_value(pa.concat_tables(block.table for block in alike), _KEY_COLUMN, alike[0].tag):
            yield block._replace(table=block.table.drop_columns(_KEY_COLUMN))


def _joined(blocks: list[Block], sender: str, relays: Relays) -> Iterator[Block]:
    routes: dict[int, list[Block]] = {}
    for block in blocks:
        routes.setdefault(_place(block.key, relays.routes), []).append(block)
    group = _place(sender, relays.groups)
    for route, routed in routes.items():
        for alike in _alike(routed):
            keys, tags, tables = zip(*alike, strict=True)
            column = pa.array(keys, pa.string()).take(np.repeat(np.arange(len(keys)), list(map(len, tables))))
            table = pa.concat_tables(tables).combine_chunks().append_column(_KEY_COLUMN, column)
            yield Block(f"{route}/{relays.routes} {group}/{relays.groups}", tags[0], table)


def _alike(blocks: Iterable[Block]) -> list[list[Block]]:
    """Those of one tag and schema. A step may send other columns to other keys."""
    kinds: list[list[Block]] = []
    for block in blocks:
        for kind in kinds:
            if kind[0].tag == block.tag and kind[0].table.schema.equals(block.table.schema, check_metadata=True):
                kind.append(block)
                break
        else:
            kinds.append([block])
    return kinds


def _power_of_two(least: float) -> int:
    return 1 << max(0, math.ceil(least) - 1).bit_length()


def _place(key: str, count: int) -> int:
    return zlib.crc32(key.encode()) % count
