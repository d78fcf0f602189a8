"""Counts concepts over the whole dataset, then thins the common ones."""

from functools import lru_cache, partial

import pyarrow as pa

from pairloom.curation.filters.balance import Concepts, balanced, concept_counts, keep_chances
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.stage import Memo, Stage
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.detours import Size, counting, rewriting
from pairloom.pipelines.stages.segments import Segment


def balancing(engine: Engine, job: JobContext, size: Size, concepts: list[str]) -> list[Stage]:
    if not concepts:
        return []
    # A worker on another machine may not see the user's file.
    (listed := engine.memo()).write(concepts)
    conclude = partial(_chances, job.settings.balance.cap)
    counted, chances = counting(engine, "Counting concepts", size, partial(_count, job, listed), conclude)
    return [counted, rewriting(job, "Balancing", size, partial(_judge, listed, chances))]


@lru_cache(maxsize=2)
def _concepts(listed: Memo) -> Concepts:
    return Concepts(listed.read())


def _count(job: JobContext, listed: Memo, segment: Segment) -> pa.Table:
    return concept_counts(job.store.read_table(segment.table, ["verdict", "reason", "lang", "text"]), _concepts(listed))


def _chances(cap: int, sums: pa.Table) -> dict[str, dict[str, float]]:
    counts: dict[str, dict[str, int]] = {}
    for row in sums.sort_by([("lang", "ascending"), ("name", "ascending")]).to_pylist():
        counts.setdefault(row["lang"], {})[row["name"]] = row["count"]
    return keep_chances(counts, cap)


def _judge(listed: Memo, chances: Memo, _: Segment, pairs: pa.Table) -> pa.Table:
    return balanced(pairs, _concepts(listed), chances.read())
