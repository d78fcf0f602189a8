"""Filters on the image-text score."""

import math
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.tables import runs, with_columns
from pairloom.curation.dataset.verdicts import has_reached, turned_away

# Scores are counted in steps of this size, so the counts stay small however many pairs there are.
_STEP = 1e-5


def _steps(scores: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.floor(pc.divide(scores.cast(pa.float64()), _STEP)).cast(pa.int32())


def score_counts(pairs: pa.Table) -> pa.Table:
    """The `count` of each `lang` and step, which is in `name`."""
    scored = pairs.filter(has_reached(pairs, "low_score", "semantic_duplicate", "no_concept", "common_concept"))
    table = pa.table({"lang": scored["lang"], "name": _steps(scored["score"]).cast(pa.string())}).drop_null()
    counts = table.group_by(["lang", "name"], use_threads=False).aggregate([([], "count_all")])
    return counts.rename_columns({"count_all": "count"})


def least_steps(counts: pa.Table, top_share: float) -> dict[str, int]:
    """By language. At least one pair always passes."""
    ordered = with_columns(counts, step=counts["name"].cast(pa.int32()))
    ordered = ordered.sort_by([("lang", "ascending"), ("step", "descending")])
    least = {}
    for rows in runs(ordered["lang"]):
        own = ordered.slice(rows.start, len(rows))
        passing = np.cumsum(own["count"])
        last = int(np.searchsorted(passing, math.ceil(round(top_share * passing[-1], 6))))
        least[own["lang"][0].as_py()] = own["step"][last].as_py()
    return least


def drop_low_scores(pairs: pa.Table, min_score: float | None, least: Mapping[str, int]) -> pa.Table:
    # A text that was never embedded has not shown that it passes.
    pairs = turned_away(pairs, pc.and_(pc.is_valid(pairs["text"]), pc.is_null(pairs["score"])), "not_scored")
    if min_score is not None:
        pairs = turned_away(pairs, pc.less(pairs["score"], min_score), "low_score")
    bars = pa.array(map(least.get, pairs["lang"].to_pylist()), pa.int32())
    return turned_away(pairs, pc.less(_steps(pairs["score"]), bars), "low_score")
