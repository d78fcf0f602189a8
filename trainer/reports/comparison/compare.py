"""Several runs side by side: their curves, their last scores and the settings in which they differ."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.config import flattened, read_config, resolve
from pairloom.curation.core.errors import UsageError
from pairloom.curation.core.locations import Location
from pairloom.curation.core.store import Store
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.reports.comparison.page import render_page
from pairloom.trainer.runs.run import Run, open_run

MAX_RUNS = 8
_TOTALS = ("step", "examples", "seconds")
# A single step's loss is noisy.
_LAST_SHARE = 0.05


def compare(
    runs: Sequence[Location],
    out: Location | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    config: Location | None = None,
) -> dict[str, dict[str, Any]]:
    """Each run's totals, last scores and differing settings, by its name. With `out`, also writes an HTML page.

    Evaluations that `eval` settings name are run now, on each newest checkpoint.
    """
    given = flattened(read_config(config)) | flattened(settings or {})
    if other := [key for key in given if not key.startswith("eval.")]:
        raise UsageError(f"compare takes only `eval` settings, and not {other[0]}")
    if isinstance(runs, str | os.PathLike) or not 1 <= len(runs) <= MAX_RUNS:
        raise UsageError(f"give a list of 1 to {MAX_RUNS} runs")
    if out and not os.fspath(out).lower().endswith((".html", ".htm")):
        raise UsageError(f"--out {out} must end in .html")
    named = _by_name([open_run(run) for run in runs])
    metrics = {name: run.metrics() for name, run in named.items()}
    scored, differing = _scored_now(named, given), _differing_settings(named)
    summary = {
        name: {
            "run": run.url,
            **{total: pc.max(metrics[name][total]).as_py() or 0 for total in _TOTALS},
            "scores": _last_scores(metrics[name]) | scored.get(name, {}),
            "settings": differing[name],
        }
        for name, run in named.items()
    }
    if out:
        target = Store(out)
        target.fs.makedirs(posixpath.dirname(target.root), exist_ok=True)
        target.fs.pipe_file(target.root, render_page(summary, metrics).encode())
    return summary


def _by_name(runs: list[Run]) -> dict[str, Run]:
    """As few of the last parts of their locations as tell them apart."""
    paths = {run.url: run.url.rstrip("/").split("/") for run in runs}
    depth = 1
    while len({tuple(parts[-depth:]) for parts in paths.values()}) < len(paths):
        depth += 1
    return {"/".join(paths[run.url][-depth:]): run for run in runs}


def _last_scores(metrics: pa.Table) -> dict[str, float]:
    losses = metrics["loss"][-max(1, round(_LAST_SHARE * len(metrics))) :]
    known = {name: metrics[name].drop_null() for name in metrics.column_names if name.startswith("eval_")}
    scores = {name: values[-1].as_py() for name, values in known.items() if len(values)}
    return {"loss": pc.mean(losses).as_py()} | scores if len(metrics) else {}


def _scored_now(runs: Mapping[str, Run], given: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    if not (wanted := resolve(TrainSettings, given).eval).kinds:
        return {}
    # These import torch, which curves alone do not need.
    from pairloom.trainer.evaluation.suite import Suite
    from pairloom.trainer.model.loading import SPEC, WEIGHTS, newest_files
    from pairloom.trainer.model.state import OBJECTIVES, State

    suite, files = Suite(wanted), (SPEC, WEIGHTS, OBJECTIVES)
    return {
        name: suite.scores(State.parse(newest_files(run, *files).files), run.record.settings, "auto")
        for name, run in runs.items()
    }


def _differing_settings(runs: Mapping[str, Run]) -> dict[str, dict[str, Any]]:
    records = {name: run.record.model_dump(mode="json", exclude={"dataset_digest"}) for name, run in runs.items()}
    flat = {name: flattened(record.pop("settings")) | record for name, record in records.items()}
    first = next(iter(flat.values()))
    keys = [key for key, value in first.items() if any(other[key] != value for other in flat.values())]
    return {name: {key: values[key] for key in keys} for name, values in flat.items()}
