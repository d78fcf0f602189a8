"""A comparison as one HTML page that needs no script and no network."""

from collections import defaultdict
from collections.abc import Mapping

import pyarrow as pa
from markupsafe import Markup

from pairloom.curation.report.templates import page_environment
from pairloom.trainer.reports.charts import Points, curves_of, line_chart
from pairloom.trainer.reports.comparison.table import Summary, score_blocks, set_key, title_of
from pairloom.trainer.runs.scores import scores_by_set, set_name

_AXES = ("examples", "seconds")


def render_page(summary: Summary, metrics: Mapping[str, pa.Table]) -> str:
    environment = page_environment(__package__)
    environment.filters.update(title_of=title_of)
    names = dict.fromkeys(name for table in metrics.values() for name in table.column_names)
    # Not the scores of single languages, and not the parts of a loss that has only one.
    scores = [name for name in names if name.startswith("eval_") and "/" not in name]
    losses = [name for name in names if name == "loss" or name.startswith("loss_")]
    charted = scores + (losses if len(losses) > 2 else losses[:1])
    charts = {title: pair for name in charted for title, pair in _charts(metrics, name).items()}
    return environment.get_template("comparison.html").render(runs=summary, blocks=score_blocks(summary), charts=charts)


def _charts(metrics: Mapping[str, pa.Table], name: str) -> dict[str, list[Markup]]:
    """By their title: for each set on which some run logged this more than once, a chart along each axis."""
    columns: dict[str, dict[str, pa.ChunkedArray]] = defaultdict(dict)
    for run, table in metrics.items():
        if name in table.column_names and not name.startswith("eval_"):
            columns[title_of(name)][run] = table[name]
        elif name in table.column_names:
            for identity, column in scores_by_set(table, name).items():
                owner = set_key(run, identity)[1]
                columns[f"{title_of(name)}, {set_name(identity)}{owner and f' of {owner}'}"][run] = column
    return {
        # A run without this curve keeps its place, and so the others their colours.
        title: [
            line_chart({run: _points(table, x, own.get(run)) for run, table in metrics.items()}, x, title_of(name))
            for x in _AXES
        ]
        for title, own in columns.items()
        if any(len(column) - column.null_count > 1 for column in own.values())
    }


def _points(metrics: pa.Table, along: str, column: pa.ChunkedArray | None) -> Points:
    if column is None or not len(column):
        return []
    curves = curves_of(metrics.select(["step", along]).append_column("value", column.cast(pa.float64())), along)
    return list(zip(curves[along], curves["value"], strict=True))
