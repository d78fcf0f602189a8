"""Fits a linear layer on frozen features. N: rows. D: features. K: outputs."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""Of a batch's outputs and its targets."""

_BATCH, _EPOCHS, _LEAST_STEPS = 512, 8, 400
_ROWS_FOR_STATISTICS = 8192
# Features are centred, so the bias alone must travel to the targets' mean, wherever that is.
_BIAS_RATE = 0.2
_RATE_TIMES_WIDTH = 8.0
_WEIGHT_DECAY = 0.1


class Head(NamedTuple):
    weight_KD: np.ndarray
    bias_K: np.ndarray

    def __call__(self, features_ND: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(features_ND @ self.weight_KD.T + self.bias_K)


def fit_head(
    features_of: Callable[[np.ndarray], np.ndarray],
    targets: np.ndarray,
    outputs: int,
    loss: Loss,
    spread_D: np.ndarray | float = 1,
) -> Head:
    """`features_of` gives the rows with these numbers.

    They are standardised, so that one schedule serves all models. One with a smaller `spread_D` is learned slower.
    """
    rng, count = np.random.default_rng(0), len(targets)
    some_ND = features_of(np.sort(rng.permutation(count)[:_ROWS_FOR_STATISTICS]))
    mean_D, deviation_D = some_ND.mean(0), ((some_ND.std(0) + 1e-6) / spread_D).astype(np.float32)
    weight_KD, bias_K = torch.zeros(outputs, len(mean_D), requires_grad=True), torch.zeros(outputs, requires_grad=True)
    groups = [
        {"params": [weight_KD], "lr": _RATE_TIMES_WIDTH / len(mean_D), "weight_decay": _WEIGHT_DECAY},
        {"params": [bias_K], "lr": _BIAS_RATE, "weight_decay": 0},
    ]
    optimizer, steps = torch.optim.AdamW(groups), max(_LEAST_STEPS, math.ceil(_EPOCHS * count / _BATCH))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    with torch.enable_grad():
        for _ in range(steps):
            rows = np.sort(rng.choice(count, min(count, _BATCH), replace=False))
            batch_ND = torch.from_numpy((features_of(rows) - mean_D) / deviation_D)
            loss(torch.nn.functional.linear(batch_ND, weight_KD, bias_K), torch.from_numpy(targets[rows])).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    plain_KD = weight_KD.detach().numpy() / deviation_D
    return Head(plain_KD, bias_K.detach().numpy() - plain_KD @ mean_D)
