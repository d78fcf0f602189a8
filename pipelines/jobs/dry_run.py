"""Curates a small random part of the sources in a temporary folder, and scales up what happened."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import loky

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import Content
from pairloom.curation.report.summary import VERDICTS, largest_first
from pairloom.curation.settings import CurateSettings
from pairloom.curation.takedown.removals import Takedowns
from pairloom.pipelines.engine.engine import Engine, Runner
from pairloom.pipelines.jobs import curate
from pairloom.pipelines.jobs.preparation import Prepared
from pairloom.pipelines.jobs.request import Request
from pairloom.pipelines.jobs.work_plan import Shape, Trial, work_plan
from pairloom.pipelines.stages.context import DryRunSample
from pairloom.pipelines.stages.ingest import SourcePlan, bundle_count, plan
from pairloom.pipelines.stages.sources import SourceList

TRIAL_ROWS = 500
_WARM_UP_ROWS = 8


class Trials(NamedTuple):
    few: Trial
    many: Trial
    staged: curate.StagedVersion
    """By the trial with many rows."""
    disk_bytes: int
    start_up_seconds: float

    def plan(self, sources: Sequence[SourcePlan], workers: int, settings: CurateSettings) -> dict[str, Any]:
        splits, tried = [split for source in sources for split in source.splits], self.many.shape
        rows = max(tried.rows, sum(split.rows for split in splits))
        urls = sum(split.urls for source in self.staged.content.sources for split in source.splits) / tried.rows
        batches = bundle_count(sources, settings.publish.shard_samples)
        shape = tried.scaled(rows, len(splits), batches, urls, workers, settings)
        return {"rows": rows} | work_plan(self.few, self.many, shape, settings)


def estimate(store: Store, request: Request, workers: int | None) -> dict[str, Any]:
    """For the named sources as if they were alone, under the settings that the dataset at `store` would use."""
    prepared, cores = Prepared.of(store, request), loky.cpu_count()
    # The workers may be those of a cluster.
    workers = Runner(workers=workers).workers or cores
    sources, trials = plan(prepared.sources.named), run_trials(prepared, min(workers, cores))
    planned, staged, tried = trials.plan(sources, workers, prepared.job.settings), trials.staged, trials.many.shape.rows
    counts, scale = staged.summary["counts"], planned["rows"] / tried
    return {
        "rows": planned.pop("rows"),
        "rows_tried": tried,
        "samples": round(counts["samples"] * scale),
        "verdicts": {verdict: round(counts["verdicts"].get(verdict, 0) * scale) for verdict in VERDICTS},
        "reasons": {name: round(sum(by.values()) * scale) for name, by in largest_first(counts["reasons"]).items()},
        "workers": workers,
        "seconds": round(trials.start_up_seconds + planned.pop("seconds"), 1),
        "published_bytes": round(sum(blob.size for part in staged.content.parts for blob in part.blobs) * scale),
        "total_bytes": round(trials.disk_bytes * scale),
        "plan": planned,
    }


def run_trials(prepared: Prepared, workers: int) -> Trials:
    named = prepared.sources._replace(kept={})
    with (
        tempfile.TemporaryDirectory() as folder,
        Engine(scratch := Store(folder), Runner(workers=workers), curate.__name__) as engine,
    ):
        # The trial must not request what was taken down either.
        for name in prepared.job.takedowns.names:
            scratch.write(name, prepared.job.store.read(name))

        def attempt(seed: int, wanted: int) -> tuple[Trial, curate.StagedVersion]:
            sample, first = DryRunSample(seed, wanted), len(engine.usage)
            job = replace(prepared.job, store=scratch, takedowns=Takedowns.read(scratch), trial=sample)
            staged = curate.stage_version(
                engine, replace(prepared, job=job, previous=None, sources=named, excluded=SourceList({}, {}))
            )
            return Trial(shape_of(staged.content, workers), engine.usage[first:]), staged

        # The first attempt pays for starting workers and loading models, which a large job pays once too.
        started = time.monotonic()
        attempt(0, _WARM_UP_ROWS)
        start_up = time.monotonic() - started
        (few, _), size = attempt(1, _WARM_UP_ROWS), scratch.size()
        many, staged = attempt(2, TRIAL_ROWS)
        if not many.shape.rows:
            raise PairloomError("the sources have no rows")
        return Trials(few, many, staged, scratch.size() - size, start_up)


def shape_of(content: Content, workers: int) -> Shape:
    splits, sizes = [split for source in content.sources for split in source.splits], content.dedup["sizes"]
    return Shape(
        workers=workers,
        rows=sum(split.rows for split in splits),
        pairs=sum(split.pairs for split in splits),
        images=sum(sizes.values()),
        splits=len(splits),
        batches=len({split.records for split in splits}),
        packs=len(sizes),
        segments=sum(len(part.segments) for part in content.parts),
        shards=len(content.parts),
    )
