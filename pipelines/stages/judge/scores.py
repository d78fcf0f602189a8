"""Drops pairs by score, with a threshold for each language."""

from functools import partial

import pyarrow as pa

from pairloom.curation.filters.scores import drop_low_scores, least_steps, score_counts
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.stage import Memo, Stage
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.detours import Size, counting, rewriting
from pairloom.pipelines.stages.segments import Segment


def filtering_by_score(engine: Engine, job: JobContext, size: Size) -> list[Stage]:
    settings, stages, least = job.settings.filter, [], None
    if settings.min_score is None and settings.top_share is None:
        return []
    if settings.top_share:
        conclude = partial(least_steps, top_share=settings.top_share)
        ranking, least = counting(engine, "Ranking scores", size, partial(_count, job), conclude)
        stages.append(ranking)
    return [*stages, rewriting(job, "Filtering by score", size, partial(_judge, settings.min_score, least))]


def _count(job: JobContext, segment: Segment) -> pa.Table:
    return score_counts(job.store.read_table(segment.table, ["verdict", "reason", "lang", "score"]))


def _judge(min_score: float | None, least: Memo | None, _: Segment, pairs: pa.Table) -> pa.Table:
    return drop_low_scores(pairs, min_score, least.read() if least else {})
