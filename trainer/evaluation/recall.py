"""Recall at k and average precision. Q: queries. G: gallery. D: embedding width. R: right answers, of all queries."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_BLOCK_SCORES = 1 << 22


class Ranking(NamedTuple):
    """Where each right answer came, in the order of the queries and then of the ranks."""

    query_R: np.ndarray
    rank_R: np.ndarray
    """The best is 1."""
    gallery: int

    def recalls(self, ks: Sequence[int]) -> list[float]:
        """The share of queries with a right answer among their k nearest."""
        first_Q, _ = self._spans()
        return [float((self.rank_R[first_Q] <= k).mean()) for k in ks]

    def mean_average_precision(self) -> float:
        first_Q, right_Q = self._spans()
        found_R = np.arange(1, len(self.rank_R) + 1) - first_Q.repeat(right_Q)
        return float((np.add.reduceat(found_R / np.maximum(self.rank_R, found_R), first_Q) / right_Q).mean())

    def chance_recall(self, k: int) -> float:
        """The mean over all orders of the gallery."""
        places = np.arange(min(k, self.gallery))
        all_wrong_Q = ((self.gallery - self._spans()[1][:, None] - places).clip(0) / (self.gallery - places)).prod(1)
        return round(float(1 - all_wrong_Q.mean()), 12)

    def chance_precision(self) -> float:
        """A right answer at rank r counts itself, and its even share of the others in the r - 1 places before it."""
        itself = (1 / np.arange(1, self.gallery + 1)).mean()
        return float(itself + (1 - itself) * (self._spans()[1].mean() - 1) / max(1, self.gallery - 1))

    def _spans(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(self.query_R, return_index=True, return_counts=True)[1:]


def ranking(query_QD: np.ndarray, gallery_GD: np.ndarray, query_R: np.ndarray, answer_R: np.ndarray) -> Ranking:
    """Ties go by the gallery's order, so a model that gives everything one vector scores at chance."""
    query_R, answer_R = np.unique(np.stack([query_R, answer_R]), axis=1)
    rank_R, places_G = np.empty_like(query_R), np.arange(len(gallery_GD))
    size = max(1, _BLOCK_SCORES // len(gallery_GD))
    for block in (slice(start, start + size) for start in range(0, len(query_R), size)):
        queries, rows = np.unique(query_R[block], return_inverse=True)
        scores, answers = np.nan_to_num(query_QD[queries] @ gallery_GD.T, copy=False)[rows], answer_R[block, None]
        own = np.take_along_axis(scores, answers, 1)
        rank_R[block] = 1 + ((scores > own) | ((scores == own) & (places_G < answers))).sum(1)
    return Ranking(query_R, rank_R[np.lexsort([rank_R, query_R])], len(gallery_GD))


def accuracies(image_QD: np.ndarray, truth_Q: np.ndarray, class_GD: np.ndarray) -> dict[str, float]:
    ranked = ranking(image_QD, class_GD, np.arange(len(image_QD)), truth_Q)
    top1, top5 = ranked.recalls((1, 5))
    chance = {f"chance_top{k}": min(1.0, k / len(class_GD)) for k in (1, 5)}
    return {"top1": top1, "top5": top5, "images": len(image_QD), "classes": len(class_GD)} | chance
