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
from pairloom.trainer.reports.comparison.table import differences, score_blocks
from pairloom.trainer.runs.run import Run, open_run
from pairloom.trainer.runs.scores import Evaluation, evaluations_in, logged_evaluations, set_name

MAX_RUNS = 8
_TOTALS = ("step", "examples", "seconds")
# A single step's loss is noisy.
_LAST_SHARE = 0.05
_Evaluations = list[tuple[int, Evaluation]]
"""Each with its step."""


def compare(
    runs: Sequence[Location],
    out: Location | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    config: Location | None = None,
) -> dict[str, dict[str, Any]]:
    """Each run's totals, last scores and differing settings, by its name. With `out`, also writes an HTML page.

    Evaluations that `eval` settings name are run now, on each newest checkpoint. `sets` says what each kind of
    score was measured on, `best` names the scores in which a run leads those of the same set, and `notes` has warnings.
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
    summary: dict[str, dict[str, Any]] = {
        name: _summary(name, run, metrics[name], scored.get(name, [])) | {"settings": differing[name]}
        for name, run in named.items()
    }
    rows = [row for block in score_blocks(summary) for row in block.rows]
    for name, notes in differences(summary).items():
        summary[name]["best"] = [row.name for row in rows if name in row.best]
        summary[name]["notes"] += notes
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


def _summary(name: str, run: Run, metrics: pa.Table, scored_now: _Evaluations) -> dict[str, Any]:
    """Each kind's scores are all from its latest evaluation: an earlier set may have had other languages."""
    totals = {total: pc.max(metrics[total]).as_py() or 0 for total in _TOTALS}
    losses, logged = metrics["loss"][-max(1, round(_LAST_SHARE * len(metrics))) :], logged_evaluations(metrics)
    scores, sets, notes = {"loss": pc.mean(losses).as_py()} if len(metrics) else {}, {}, []
    for kind, (step, latest) in {each.kind: (step, each) for step, each in logged + scored_now}.items():
        scores |= {f"eval_{kind}_{score}": value for score, value in latest.scores.items()}
        chance = {f"eval_{kind}_{score}": value for score, value in latest.chance.items()}
        sets[kind] = {"identity": latest.identity, "step": step, "sizes": latest.sizes, "chance": chance}
        if step < totals["step"]:
            notes.append(f"The {kind} scores of {name} are from step {step:,} of its {totals['step']:,}.")
        if len(used := dict.fromkeys(each.identity for _, each in logged if each.kind == kind)) > 1:
            notes.append(f"The {kind} set of {name} changed during the run: {', '.join(map(set_name, used))}.")
    return {"run": run.url, **totals, "scores": scores, "sets": sets, "notes": notes}


def _scored_now(runs: Mapping[str, Run], given: Mapping[str, Any]) -> dict[str, _Evaluations]:
    if not (wanted := resolve(TrainSettings, given).eval).kinds:
        return {}
    # These import torch, which curves alone do not need.
    from pairloom.trainer.evaluation.suite import Suite
    from pairloom.trainer.model.loading import newest_files
    from pairloom.trainer.model.state import OBJECTIVES, SPEC, WEIGHTS, State

    suite, scored = Suite(wanted), {}
    for name, run in runs.items():
        step, _, files = newest_files(run, SPEC, WEIGHTS, OBJECTIVES)
        row = suite.scores(State.parse(files), run.record.settings, "auto")
        scored[name] = [(step, evaluation) for evaluation in evaluations_in(row)]
    return scored


def _differing_settings(runs: Mapping[str, Run]) -> dict[str, dict[str, Any]]:
    # The digest says something new only where a dataset was made again in the same place.
    places = {(run.record.dataset, run.record.dataset_version) for run in runs.values()}
    hidden = {"id", "dataset_digest"} if len(places) > 1 else {"id"}
    records = {name: run.record.model_dump(mode="json", exclude=hidden) for name, run in runs.items()}
    flat = {name: flattened(record.pop("settings")) | record for name, record in records.items()}
    first = next(iter(flat.values()))
    keys = [key for key, value in first.items() if any(other[key] != value for other in flat.values())]
    return {name: {key: values[key] for key in keys} for name, values in flat.items()}
