"""Curates a small random part of the sources in a temporary folder, and scales up what happened."""

import tempfile
import time
from dataclasses import replace
from typing import Any

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.store import Store
from pairloom.curation.report.summary import VERDICTS, largest_first
from pairloom.curation.takedown.removals import Takedowns
from pairloom.pipelines.engine.engine import Engine, Runner
from pairloom.pipelines.jobs import curate
from pairloom.pipelines.jobs.preparation import Prepared
from pairloom.pipelines.jobs.request import Request
from pairloom.pipelines.stages.context import DryRunSample
from pairloom.pipelines.stages.ingest import plan
from pairloom.pipelines.stages.sources import SourceList

TRIAL_ROWS = 500
_WARM_UP_ROWS = 8


def estimate(store: Store, request: Request, workers: int | None) -> dict[str, Any]:
    """For the named sources as if they were alone, under the settings that the dataset at `store` would use."""
    prepared = Prepared.of(store, request)
    rows = sum(split.rows for source in plan(prepared.sources.named) for split in source.splits)
    named = prepared.sources._replace(kept={})
    with (
        tempfile.TemporaryDirectory() as folder,
        Engine(scratch := Store(folder), Runner(workers=workers), curate.__name__) as engine,
    ):
        # The trial must not request what was taken down either.
        for name in prepared.job.takedowns.names:
            scratch.write(name, store.read(name))

        def attempt(seed: int, wanted: int) -> tuple[curate.StagedVersion, int, float, int]:
            job, started, size = (
                replace(
                    prepared.job, store=scratch, takedowns=Takedowns.read(scratch), trial=DryRunSample(seed, wanted)
                ),
                time.monotonic(),
                scratch.size(),
            )
            staged = curate.stage_version(
                engine, replace(prepared, job=job, previous=None, sources=named, excluded=SourceList({}, {}))
            )
            read = sum(split.rows for source in staged.content.sources for split in source.splits)
            return staged, read, time.monotonic() - started, scratch.size() - size

        # The first attempt pays for starting workers and loading models, which a large job pays once too.
        _, _, start_up, _ = attempt(0, _WARM_UP_ROWS)
        _, few, overhead, _ = attempt(1, _WARM_UP_ROWS)
        staged, tried, seconds, disk = attempt(2, TRIAL_ROWS)
        if not tried:
            raise PairloomError("the sources have no rows")
        counts = staged.summary["counts"]
    scale = max(rows, tried) / tried
    return {
        "rows": max(rows, tried),
        "rows_tried": tried,
        "samples": round(counts["samples"] * scale),
        "verdicts": {verdict: round(counts["verdicts"].get(verdict, 0) * scale) for verdict in VERDICTS},
        "reasons": {name: round(sum(by.values()) * scale) for name, by in largest_first(counts["reasons"]).items()},
        "workers": engine.workers,
        "seconds": round(start_up + max(0, seconds - overhead) / max(1, tried - few) * rows, 1),
        "published_bytes": round(sum(blob.size for part in staged.content.parts for blob in part.blobs) * scale),
        "total_bytes": round(disk * scale),
    }
