"""A comparison as one HTML page that needs no script and no network."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from markupsafe import Markup

from pairloom.curation.report.templates import page_environment
from pairloom.trainer.reports.charts import curves_of, line_chart

_LOWER_IS_BETTER = ("rmse", "relative_error", "mean_angle")


def render_page(summary: Mapping[str, Any], metrics: Mapping[str, pa.Table]) -> str:
    environment = page_environment(__package__)
    environment.filters.update(title_of=title_of)
    scores = {name: _row(name, summary) for name in score_names(summary)}
    curves = {x: {run: curves_of(table, x) for run, table in metrics.items()} for x in ("examples", "seconds")}
    charts = {name: [_chart(by_run, x, name) for x, by_run in curves.items()] for name in _charted(metrics)}
    return environment.get_template("comparison.html").render(runs=summary, scores=scores, charts=charts)


def score_names(summary: Mapping[str, Any]) -> list[str]:
    return list(dict.fromkeys(name for run in summary.values() for name in run["scores"]))


def title_of(metric: str) -> str:
    return metric.removeprefix("eval_").replace("_", " ").replace("/", " in ")


def _row(name: str, summary: Mapping[str, Any]) -> list[tuple[float | None, bool]]:
    """Each run's value, and whether it is the best. Losses depend on the batch and its selection, so none is."""
    values = [run["scores"].get(name) for run in summary.values()]
    known = {value for value in values if value is not None}
    best = min(known) if name.endswith(_LOWER_IS_BETTER) else max(known)
    return [(value, value == best and len(known) > 1 and name != "loss") for value in values]


def _charted(metrics: Mapping[str, pa.Table]) -> list[str]:
    """The scores that some run logged more than once, but not those of single languages; then the losses."""
    names = dict.fromkeys(
        name for table in metrics.values() for name in table.column_names if len(table[name].drop_null()) > 1
    )
    scores = [name for name in names if name.startswith("eval_") and "/" not in name]
    losses = [name for name in names if name == "loss" or name.startswith("loss_")]
    return scores + (losses if len(losses) > 2 else losses[:1])


def _chart(curves: Mapping[str, Mapping[str, list[Any]]], x: str, y: str) -> Markup:
    # A run without this metric keeps its place, and so the others their colours.
    series = {run: list(zip(own[x], own[y], strict=True)) if y in own else [] for run, own in curves.items()}
    return line_chart(series, x, title_of(y))
