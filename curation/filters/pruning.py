"""Semantic pruning (SemDeDup). N: samples. G: groups of clusters. D: embedding width."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_BLOCK = 1024
MIN_GROUP_CLUSTERS = 16
_GROUPS_TRIED = 8


class Clusters(NamedTuple):
    groups_GD: np.ndarray
    centroids: Sequence[np.ndarray]
    """Of each group's clusters."""

    def nearest(self, vectors_ND: np.ndarray) -> list[tuple[int, int]]:
        """Each vector's group and its cluster in that group: the nearest cluster of its nearest few groups."""
        vectors_ND = vectors_ND.astype(np.float32)
        tried = np.argsort(-vectors_ND @ self.groups_GD.T, axis=1, kind="stable")[:, :_GROUPS_TRIED]
        best, found = np.full(len(vectors_ND), -np.inf), np.zeros((len(vectors_ND), 2), int)
        for group in np.unique(tried):
            rows = np.flatnonzero((tried == group).any(axis=1))
            cosines = vectors_ND[rows] @ self.centroids[group].T
            nearer = cosines.max(axis=1) > best[rows]
            rows, cosines = rows[nearer], cosines[nearer]
            best[rows], found[rows, 0], found[rows, 1] = cosines.max(axis=1), group, cosines.argmax(axis=1)
        return list(map(tuple, found.tolist()))


def group_count(clusters: int) -> int:
    """About the square root, so that no one fit is large."""
    return math.ceil(clusters / max(MIN_GROUP_CLUSTERS, math.sqrt(clusters)))


def fit_centroids(sample_ND: np.ndarray, clusters: int) -> np.ndarray:
    import faiss

    kmeans = faiss.Kmeans(sample_ND.shape[1], min(clusters, len(sample_ND)), spherical=True, min_points_per_centroid=1)
    kmeans.train(sample_ND.astype(np.float32))
    return kmeans.centroids


def redundant(vectors_ND: np.ndarray, centroid_D: np.ndarray, similarity: float) -> list[tuple[int, int, float]]:
    """(row, the earlier row that it is most like, their cosine), in order from the cluster's edge inwards."""
    vectors_ND = vectors_ND.astype(np.float32)
    order = np.argsort(vectors_ND @ centroid_D, kind="stable")
    ordered_ND, found = vectors_ND[order], []
    for start in range(0, len(order), _BLOCK):
        cosines = np.tril(ordered_ND[start : start + _BLOCK] @ ordered_ND[: start + _BLOCK].T, start - 1)
        for row in np.flatnonzero(cosines.max(1) > similarity):
            found.append((int(order[start + row]), int(order[cosines[row].argmax()]), float(cosines[row].max())))
    return found
