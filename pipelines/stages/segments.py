"""Segments, the unit of work of the stages after `merge`. Stored tables call a segment its `home`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.tables import run_starts
from pairloom.curation.dataset.verdicts import is_live
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.stages.context import JobContext


class Segment(NamedTuple):
    """The images that the dataset first met in one staging pack, with a table about them."""

    name: str
    table: str
    images: int
    rows: int


def live_samples(pairs: pa.Table) -> pa.Table:
    """For each sample that still has a live pair, the row that addresses its pixels."""
    survivors = pairs.take(run_starts(pairs["sample"]))
    return survivors.filter(pc.is_in(survivors["sample"], pairs.filter(is_live(pairs))["sample"].unique()))


def rewrite(
    engine: Engine,
    job: JobContext,
    title: str,
    segments: Sequence[Segment],
    judge: Callable[[Segment, pa.Table], pa.Table],
) -> list[Segment]:
    """Passes each segment's pairs through `judge`."""
    total = sum(segment.rows for segment in segments)
    return [
        Segment(*segment) for segment in engine.run(title, segments, partial(_rewrite_segment, job, judge), total=total)
    ]


def _rewrite_segment(job: JobContext, judge: Callable[[Segment, pa.Table], pa.Table], segment: Segment) -> Segment:
    table = job.stage_table("pairs", judge(segment, job.store.read_table(segment.table)))
    advance(segment.rows)
    return segment._replace(table=table)
