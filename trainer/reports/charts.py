"""A run's curves, and line charts as inline SVG, for pages that need no script and no network."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from markupsafe import Markup

from pairloom.trainer.runs.scores import scores_by_set, set_name

Points = Sequence[tuple[float, float]]

_COLOURS = ("#18957b", "#3f74d8", "#e3a028", "#d4504c", "#9159c9", "#7b8696", "#2bb3c9", "#c9639b")
_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM, _LEGEND_LINE = 560, 58, 536, 12, 252, 18
_MOST_POINTS, _MOST_DOTS = 300, 40


def curves_of(metrics: pa.Table, along: str = "step") -> dict[str, list[Any]]:
    """Each metric's means over at most 300 equal spans of steps, and where on the column `along` each span ends.

    A score's curve is of its latest evaluation set. Each earlier set has a curve of its own, with the set in its name.
    """
    if not len(metrics):
        return {}
    metrics = _one_set_a_column(metrics)
    span = math.ceil(pc.max(metrics["step"]).as_py() / _MOST_POINTS)
    numeric = [field.name for field in metrics.schema if pa.types.is_floating(field.type) and field.name != along]
    spans = metrics.append_column("span", pc.divide(pc.subtract(metrics["step"], 1), span)).group_by("span")
    means = spans.aggregate([(along, "max"), *((name, "mean") for name in numeric)]).sort_by("span")
    return {along: means[f"{along}_max"].to_pylist()} | {name: means[f"{name}_mean"].to_pylist() for name in numeric}


def _one_set_a_column(metrics: pa.Table) -> pa.Table:
    columns = {}
    for name in metrics.column_names:
        if name.startswith("eval_") and (by_set := scores_by_set(metrics, name)):
            _, columns[name] = by_set.popitem()
            columns |= {f"{name}, earlier {set_name(identity)}": column for identity, column in by_set.items()}
        elif not name.startswith("chance_"):
            columns[name] = metrics[name]
    return pa.table(columns)


def line_chart(series: Mapping[str, Points], x_label: str, y_label: str) -> Markup:
    """Names and labels are escaped. Text takes the page's colour, and no style attribute is used."""
    lines = {name: [point for point in points if _is_known(point)] for name, points in series.items()}
    if not (everything := [point for points in lines.values() for point in points]):
        return Markup("")
    xs, ys = (_ticks(min(values), max(values)) for values in zip(*everything, strict=True))

    def across(x: float) -> float:
        return round(_LEFT + (x - xs[0]) / (xs[-1] - xs[0]) * (_RIGHT - _LEFT), 1)

    def up(y: float) -> float:
        return round(_BOTTOM - (y - ys[0]) / (ys[-1] - ys[0]) * (_BOTTOM - _TOP), 1)

    grid = Markup('<path d="M{} {}H{}" stroke="currentColor" opacity=".15"/>')
    parts = [grid.format(_LEFT, up(y), _RIGHT) + _text(_LEFT - 6, up(y) + 4, "end", _short(y)) for y in ys]
    parts += [_text(across(x), _BOTTOM + 16, "middle", _short(x)) for x in xs]
    parts.append(_text((_LEFT + _RIGHT) / 2, _BOTTOM + 34, "middle", x_label))
    parts.append(
        Markup('<g transform="rotate(-90)">{}</g>').format(_text(-(_TOP + _BOTTOM) / 2, 12, "middle", y_label))
    )
    dot, height = Markup('<circle cx="{}" cy="{}" r="{}" fill="{}"/>'), _BOTTOM + 42
    for (name, points), colour in zip(lines.items(), cycle(_COLOURS)):
        path = " ".join(f"{across(x)},{up(y)}" for x, y in points)
        parts.append(Markup('<polyline points="{}" fill="none" stroke="{}" stroke-width="1.8"/>').format(path, colour))
        parts += [dot.format(across(x), up(y), 3, colour) for x, y in points if len(points) <= _MOST_DOTS]
        if len(lines) > 1:
            height += _LEGEND_LINE
            parts += [dot.format(_LEFT + 5, height - 10, 5, colour), _text(_LEFT + 16, height - 6, "start", name)]
    frame = '<svg viewBox="0 0 {} {}" width="100%" role="img" aria-label="{} by {}" font-size="12" fill="currentColor">'
    return Markup(frame + "{}</svg>").format(_WIDTH, height, y_label, x_label, Markup().join(parts))


def _is_known(point: tuple[float | None, float | None]) -> bool:
    return all(value is not None and math.isfinite(value) for value in point)


def _ticks(least: float, most: float) -> list[float]:
    """Round numbers that enclose the range."""
    rough = (most - least) / 5 or abs(most) / 5 or 1
    power = 10 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
    first = math.floor(least / step)
    return [number * step for number in range(first, max(first + 1, math.ceil(most / step)) + 1)]


def _short(value: float) -> str:
    size, suffix = next((unit for unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if abs(value) >= unit[0]), (1, ""))
    return f"{value / size:.4g}{suffix}"


def _text(x: float, y: float, anchor: str, words: str) -> Markup:
    return Markup('<text x="{}" y="{}" text-anchor="{}">{}</text>').format(x, y, anchor, words)
