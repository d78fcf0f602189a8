"""Scores as a run's metrics hold them, each with the evaluation set that it was measured on.

For the kind `zeroshot`, a row has `eval_zeroshot_top1`, its chance level `chance_zeroshot_top1`, the set's size
`size_zeroshot_images`, and the set's identity `set_zeroshot`. Runs of earlier releases have the scores alone.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.trainer.config.evaluation import KINDS

_SIZES = ("images", "texts", "classes", "phrases")
_SHOWN_DIGITS = 8


def chance_key(score: str) -> str:
    """Where a result has this score's chance level. Programs know recalls by `_to_` or `_r1`, so it has neither."""
    return "chance_" + re.sub(r"^\w+_to_(\w+)_r(?=\d)", r"\1_at_", score)


def is_score(key: str) -> bool:
    """A result also holds sizes and chance levels."""
    return not key.startswith("chance_") and key.partition("/")[0] not in _SIZES


def set_name(identity: str | None) -> str:
    return f"set {identity[:_SHOWN_DIGITS]}" if identity else "unknown set"


def set_description(identity: str | None, sizes: Mapping[str, int]) -> str:
    """Such as `set 3fa2c1d9 (images: 200, texts: 400)`."""
    counts = ", ".join(f"{name}: {count:,}" for name, count in sizes.items() if "/" not in name)
    return f"{set_name(identity)} ({counts})" if counts else set_name(identity)


@dataclass(frozen=True)
class Evaluation:
    """One model's scores on one set."""

    kind: str
    identity: str | None
    scores: dict[str, float]
    chance: dict[str, float]
    sizes: dict[str, int]

    @classmethod
    def of_result(cls, kind: str, identity: str, result: Mapping[str, float]) -> Self:
        scores = {name: value for name, value in result.items() if is_score(name)}
        sizes = {name: int(value) for name, value in result.items() if name.partition("/")[0] in _SIZES}
        return cls(kind, identity, scores, {name: result[chance_key(name)] for name in scores}, sizes)

    def as_metrics(self) -> dict[str, Any]:
        parts: dict[str, Mapping[str, float]] = {"eval": self.scores, "chance": self.chance, "size": self.sizes}
        named = {f"{part}_{self.kind}_{name}": value for part, own in parts.items() for name, value in own.items()}
        return named | {f"set_{self.kind}": self.identity}


def evaluations_in(row: Mapping[str, Any]) -> list[Evaluation]:
    """The reverse of `as_metrics`."""

    def under(prefix: str) -> dict[str, Any]:
        known = ((name, value) for name, value in row.items() if value is not None)
        return {name.removeprefix(prefix): value for name, value in known if name.startswith(prefix)}

    return [
        Evaluation(kind, row.get(f"set_{kind}"), scores, under(f"chance_{kind}_"), under(f"size_{kind}_"))
        for kind in KINDS
        if (scores := under(f"eval_{kind}_"))
    ]


def logged_evaluations(metrics: pa.Table) -> list[tuple[int, Evaluation]]:
    """Each with its step, the earliest first."""
    if not (scored := [pc.is_valid(metrics[name]) for name in metrics.column_names if name.startswith("eval_")]):
        return []
    rows = metrics.filter(reduce(pc.or_, scored)).sort_by("step").to_pylist()
    return [(row["step"], evaluation) for row in rows for evaluation in evaluations_in(row)]


def scores_by_set(metrics: pa.Table, name: str) -> dict[str | None, pa.ChunkedArray]:
    """The column `name` once for each set, with nulls where another set was scored. The latest set comes last."""
    column, label = metrics[name], f"set_{name.split('_')[1]}"
    if label not in metrics.column_names:
        return {None: column}
    identities = metrics[label].fill_null("")
    latest_first = pc.unique(identities.filter(column.is_valid())[::-1]).to_pylist()
    return {
        identity or None: pc.if_else(pc.equal(identities, identity), column, None) for identity in latest_first[::-1]
    }
