"""What the judging stages share."""

from collections.abc import Callable, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.filters.rules import is_live
from pairloom.curation.tables import run_starts
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.job import Home, Job


def live_samples(pairs: pa.Table) -> pa.Table:
    """For each sample that still has a live pair, the row that addresses its pixels."""
    survivors = pairs.take(run_starts(pairs["sample"]))
    return survivors.filter(pc.is_in(survivors["sample"], pairs.filter(is_live(pairs))["sample"].unique()))


def rewrite(
    engine: Engine, job: Job, title: str, homes: Sequence[Home], judge: Callable[[Home, pa.Table], pa.Table]
) -> list[Home]:
    """Passes each home's pairs through `judge`."""
    total = sum(home.rows for home in homes)
    return [Home(*home) for home in engine.run(title, homes, partial(_rewrite_home, job, judge), total=total)]


def _rewrite_home(job: Job, judge: Callable[[Home, pa.Table], pa.Table], home: Home) -> Home:
    table = job.stage_table("pairs", judge(home, job.store.read_table(home.table)))
    advance(home.rows)
    return home._replace(table=table)
