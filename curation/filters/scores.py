"""Filters on the image-text score."""

import math
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.dataset.verdicts import has_reached, turned_away

# Scores are counted in steps of this size, so the counts stay small however many pairs there are.
_STEP = 1e-5


def _steps(scores: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.floor(pc.divide(scores.cast(pa.float64()), _STEP)).cast(pa.int32())


def score_counts(pairs: pa.Table) -> pa.Table:
    scored = pairs.filter(has_reached(pairs, "low_score", "semantic_duplicate", "no_concept", "common_concept"))
    table = pa.table({"lang": scored["lang"], "step": _steps(scored["score"])}).drop_null()
    return table.group_by(["lang", "step"], use_threads=False).aggregate([([], "count_all")])


def least_step(counts: pa.Table, top_share: float) -> int:
    """From one language's counts. At least one pair always passes."""
    ordered = counts.sort_by([("step", "descending")])
    passing = np.cumsum(ordered["count_all"])
    return ordered["step"][int(np.searchsorted(passing, math.ceil(round(top_share * passing[-1], 6))))].as_py()


def drop_low_scores(pairs: pa.Table, min_score: float | None, least_steps: Mapping[str, int]) -> pa.Table:
    # A text that was never embedded has not shown that it passes.
    pairs = turned_away(pairs, pc.and_(pc.is_valid(pairs["text"]), pc.is_null(pairs["score"])), "not_scored")
    if min_score is not None:
        pairs = turned_away(pairs, pc.less(pairs["score"], min_score), "low_score")
    least = pa.array(map(least_steps.get, pairs["lang"].to_pylist()), pa.int32())
    return turned_away(pairs, pc.less(_steps(pairs["score"]), least), "low_score")
