"""Stages that take segments and give them back, so that any of them can follow any other in one pipeline."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.stage import Memo, Stage
from pairloom.pipelines.engine.steps import Block, advance, by_hash
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.segments import Segment

Tables = dict[str, pa.Table]
Errand = Callable[[str, Tables], Iterable[Block] | None]
_WAITING = "waiting segment"
_ALL = "all"


class Size(NamedTuple):
    """Of the segments that a job judges. Estimates will do."""

    images: int
    rows: int


def detour(send: Callable[[Segment], Iterable[Block]], *errands: Errand) -> list[Callable[..., Any]]:
    """Steps in which the blocks that each segment sends pass through the errands. The segment waits for them all."""
    return [partial(_send, send), *(partial(_work, errand) for errand in errands), _go_on]


def signal(key: str) -> Block:
    """Has an errand called once with this key, however many segments send it."""
    return Block(key, "signal", pa.table({"sent": [True]}))


def rewriting(job: JobContext, title: str, size: Size, judge: Callable[[Segment, pa.Table], pa.Table]) -> Stage:
    """Passes each segment's pairs through `judge`."""
    return Stage(title, [partial(_rewrite, job, judge)], total=size.rows)


def counting(
    engine: Engine, title: str, size: Size, count: Callable[[Segment], pa.Table], conclude: Callable[[pa.Table], Any]
) -> tuple[Stage, Memo]:
    """Adds up the segments' tables of `lang`, `name` and `count`. The memo has what `conclude` makes of the sums.

    It has an empty dictionary if nothing was counted.
    """
    memo, send = engine.memo(), partial(_count, count, engine.buckets(size.rows))
    return Stage(title, detour(send, _add_up, partial(_conclude, conclude, memo)), total=size.rows), memo


def _send(send: Callable[[Segment], Iterable[Block]], segment: Segment) -> Iterator[Block]:
    segment = Segment(*segment)
    yield from send(segment)
    yield Block(f"{_WAITING} {segment.name}", _WAITING, pa.table({"json": [json.dumps(segment)]}))


def _work(errand: Errand, key: str, tables: Tables) -> Iterable[Block]:
    return [Block(key, _WAITING, tables[_WAITING])] if _WAITING in tables else errand(key, tables) or []


def _go_on(_: str, tables: Tables) -> Segment:
    return Segment(*json.loads(tables[_WAITING]["json"][0].as_py()))


def _rewrite(job: JobContext, judge: Callable[[Segment, pa.Table], pa.Table], segment: Segment) -> Segment:
    segment = Segment(*segment)
    table = job.stage_table("pairs", judge(segment, job.store.read_table(segment.table)))
    advance(segment.rows)
    return segment._replace(table=table)


def _count(count: Callable[[Segment], pa.Table], buckets: int, segment: Segment) -> Iterator[Block]:
    yield from by_hash(count(segment), "name", buckets, "counts")
    yield signal(_ALL)
    advance(segment.rows)


def _add_up(key: str, tables: Tables) -> Iterator[Block]:
    if key == _ALL:
        yield signal(_ALL)
    else:
        sums = tables["counts"].group_by(["lang", "name"]).aggregate([("count", "sum")])
        yield Block(_ALL, "counts", sums.rename_columns({"count_sum": "count"}))


def _conclude(conclude: Callable[[pa.Table], Any], memo: Memo, _: str, tables: Tables) -> None:
    memo.write(conclude(tables["counts"]) if "counts" in tables else {})
