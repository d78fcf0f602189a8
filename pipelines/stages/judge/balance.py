"""Counts concepts over the whole dataset, then thins the common ones."""

import json
from collections.abc import Iterator
from functools import cache, partial

import pyarrow as pa

from pairloom.curation.core.store import Store
from pairloom.curation.filters.balance import Concepts, balanced, concept_counts, keep_chances
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import Block, advance, by_hash
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.segments import Segment, rewrite


def balance(engine: Engine, job: JobContext, segments: list[Segment], concepts: list[str]) -> list[Segment]:
    if not concepts:
        return segments
    # Staged, because a worker on another machine may not see the user's file.
    listed = job.store.put("staging/concepts", ".json", json.dumps(concepts).encode()).path
    total = sum(segment.rows for segment in segments)
    steps = partial(_count, job, listed, engine.buckets(total)), _add_up, partial(_store_chances, job)
    chances = engine.run("Counting concepts", segments, *steps, total=total)
    return rewrite(engine, job, "Balancing", segments, partial(_judge, job.store, listed, next(iter(chances), None)))


@cache
def _concepts(store: Store, path: str) -> Concepts:
    return Concepts(store.read_json(path))


@cache
def _chances(store: Store, path: str | None) -> dict[str, dict[str, float]]:
    return store.read_json(path) if path else {}


def _count(job: JobContext, listed: str, buckets: int, segment: Segment) -> Iterator[Block]:
    pairs = job.store.read_table(segment.table, ["verdict", "reason", "lang", "text"])
    yield from by_hash(concept_counts(pairs, _concepts(job.store, listed)), "concept", buckets, "counts")
    advance(segment.rows)


def _add_up(_: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    yield Block("all", "totals", tables["counts"].group_by(["lang", "concept"]).aggregate([("count", "sum")]))


def _store_chances(job: JobContext, _: str, tables: dict[str, pa.Table]) -> str:
    counts: dict[str, dict[str, int]] = {}
    for row in tables["totals"].to_pylist():
        counts.setdefault(row["lang"], {})[row["concept"]] = row["count_sum"]
    chances = json.dumps(keep_chances(counts, job.settings.balance.cap), sort_keys=True)
    return job.store.put("staging/concepts", ".json", chances.encode()).path


def _judge(store: Store, listed: str, chances: str | None, _: Segment, pairs: pa.Table) -> pa.Table:
    return balanced(pairs, _concepts(store, listed), _chances(store, chances))
