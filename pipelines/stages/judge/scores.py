"""Drops pairs by score, with a threshold for each language."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import pyarrow as pa

from pairloom.curation.filters.scores import drop_low_scores, least_step, score_counts
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import Block, advance, by_value
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.segments import Segment, rewrite


def filter_by_score(engine: Engine, job: JobContext, segments: list[Segment]) -> list[Segment]:
    settings = job.settings.filter
    if settings.min_score is None and settings.top_share is None:
        return segments
    least_steps = _least_steps(engine, job, segments, settings.top_share) if settings.top_share else {}
    return rewrite(engine, job, "Filtering by score", segments, partial(_judge, settings.min_score, least_steps))


def _least_steps(engine: Engine, job: JobContext, segments: Sequence[Segment], top_share: float) -> dict[str, int]:
    steps = partial(_count, job), partial(_threshold, top_share)
    return dict(engine.run("Ranking scores", segments, *steps, total=sum(segment.rows for segment in segments)))


def _count(job: JobContext, segment: Segment) -> Iterator[Block]:
    yield from by_value(
        score_counts(job.store.read_table(segment.table, ["verdict", "reason", "lang", "score"])), "lang", "counts"
    )
    advance(segment.rows)


def _threshold(top_share: float, lang: str, tables: dict[str, pa.Table]) -> tuple[str, int]:
    return lang, least_step(tables["counts"], top_share)


def _judge(min_score: float | None, least_steps: Mapping[str, int], _: Segment, pairs: pa.Table) -> pa.Table:
    return drop_low_scores(pairs, min_score, least_steps)
