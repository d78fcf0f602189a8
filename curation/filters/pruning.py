"""Semantic pruning (SemDeDup). N: samples. K: clusters. D: embedding width."""

import numpy as np

_BLOCK = 1024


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
