"""Recall at k. Q: queries. G: gallery. D: embedding width."""

from collections.abc import Sequence

import numpy as np
import torch

_BLOCK = 1024


def recall(
    query_QD: np.ndarray,
    query_owner_Q: np.ndarray,
    gallery_GD: np.ndarray,
    gallery_owner_G: np.ndarray,
    ks: Sequence[int],
) -> list[float]:
    """The share of queries with something of their own owner among their k nearest."""
    gallery, depth = torch.from_numpy(gallery_GD), min(max(ks), len(gallery_GD))
    nearest = [(block @ gallery.T).topk(depth).indices for block in torch.from_numpy(query_QD).split(_BLOCK)]
    hits = gallery_owner_G[torch.cat(nearest).numpy()] == query_owner_Q[:, None]
    return [float(hits[:, :k].any(1).mean()) for k in ks]


def chance_recall(right_Q: np.ndarray, gallery: int, k: int) -> float:
    """The mean recall of random rankings, where each query has this many right answers in the gallery."""
    places = np.arange(min(k, gallery))
    all_wrong_Q = ((gallery - right_Q[:, None] - places).clip(0) / (gallery - places)).prod(1)
    return float(1 - all_wrong_Q.mean())


def accuracies(image_QD: np.ndarray, truth_Q: np.ndarray, class_GD: np.ndarray) -> dict[str, float]:
    classes = len(class_GD)
    top1, top5 = recall(image_QD, truth_Q, class_GD, np.arange(classes), (1, 5))
    chance = {f"chance_top{k}": min(1.0, k / classes) for k in (1, 5)}
    return {"top1": top1, "top5": top5, "images": len(image_QD), "classes": classes} | chance
