"""Gives each candidate box its phrase, and keeps one box for each thing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pairloom.curation.regions.boxes import Candidates, areas, intersections, iou
from pairloom.curation.regions.phrases import Query
from pairloom.curation.regions.settings import RegionSettings

# A box with this much of it inside a stronger one of the same name shows a part of that thing, or a crowd around it.
_NESTED = 0.8


def matched_regions(
    candidates: Candidates, queries: Sequence[Query], vectors: np.ndarray, settings: RegionSettings
) -> list[dict[str, Any]]:
    """Best first, each with a `phrase`, a `box` and a `score`. `vectors` holds the embedding of each query."""
    scores = candidates.scores(vectors)
    scores[scores < settings.min_score] = 0
    # A preferred but weak name must not cost a box its place.
    is_strong = scores >= settings.min_further_score
    scores[is_strong.any(1, keepdims=True) & ~is_strong] = 0
    names = (scores * [query.preference for query in queries]).argmax(1)
    named = scores[np.arange(len(scores)), names]
    boxes, sizes = candidates.boxes, areas(candidates.boxes)
    nested = intersections(boxes[:, None], boxes) > _NESTED * np.minimum(sizes[:, None], sizes)
    clashes = (iou(boxes[:, None], boxes) > settings.max_overlap) | (nested & (names[:, None] == names))
    kept: list[int] = []
    for row in np.argsort(-named, kind="stable")[: np.count_nonzero(named)]:
        if not kept or (is_strong[row].any() and not clashes[row, kept].any()):
            kept.append(row)
    return [
        {"phrase": queries[names[row]].phrase, "box": boxes[row].tolist(), "score": float(named[row])}
        for row in kept[: settings.max_per_image]
    ]
