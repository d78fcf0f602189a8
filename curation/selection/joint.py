"""Joint batch selection (JEST, ACID) and its baselines.

B: pairs in the super-batch. R: those of them that remain. C: pairs chosen in one round. D: embedding width.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import softplus

from pairloom.curation.selection.embedded import Embedded
from pairloom.curation.selection.mixture import best_within_quotas
from pairloom.curation.selection.settings import SelectionSettings

# Rows of the loss matrix that exist at once. All of it would be 17 GB at B = 65,536.
_BLOCK = 2048


def choose(
    student: Embedded | None,
    reference: Embedded | None,
    groups_B: np.ndarray,
    quotas: np.ndarray,
    settings: SelectionSettings,
    rng: np.random.Generator,
    device: torch.device,
) -> tuple[np.ndarray, np.ndarray]:
    """Gives the chosen rows, each once and so many of each group, and the score that each had when it was drawn."""
    if settings.policy == "static":
        assert reference
        cosines_B = reference.cosines()
        rows = best_within_quotas(cosines_B, groups_B, quotas)
        return rows, cosines_B[rows]
    # Learnability is high where the student still fails and the reference succeeds. A wrong caption defeats both.
    terms = [(sign, model) for sign, model in ((1, student), (-1, reference)) if model]
    return _sample_jointly(terms, groups_B, _quotas_by_round(quotas, settings.chunks), settings.gain, rng, device)


def _quotas_by_round(quotas: np.ndarray, chunks: int) -> list[np.ndarray]:
    places, rounds = np.repeat(np.arange(len(quotas)), quotas), min(chunks, quotas.sum())
    return [np.bincount(places[first::rounds], minlength=len(quotas)) for first in range(rounds)]


def _sample_jointly(
    terms: Sequence[tuple[int, Embedded]],
    groups_B: np.ndarray,
    rounds: Sequence[np.ndarray],
    gain: float,
    rng: np.random.Generator,
    device: torch.device,
) -> tuple[np.ndarray, np.ndarray]:
    """The score of a batch is the signed sum of the models' losses over its rows and columns."""
    utility_B = np.sum([sign * model.losses() for sign, model in terms], axis=0)
    vectors = [[torch.as_tensor(side, device=device) for side in model[:2]] for _, model in terms]
    rows_R, rows, scores = np.arange(len(utility_B)), [], []
    for quotas in rounds:
        # The largest after adding Gumbel noise are a draw without replacement, and nothing can overflow.
        noisy_B = gain * utility_B + rng.gumbel(size=len(utility_B))
        places_C = best_within_quotas(noisy_B[rows_R], groups_B[rows_R], quotas)
        rows_C, rows_R = rows_R[places_C], np.delete(rows_R, places_C)
        rows.append(rows_C)
        scores.append(utility_B[rows_C])
        if quotas is not rounds[-1]:
            for (sign, model), (image_BD, text_BD) in zip(terms, vectors, strict=True):
                for one_BD, other_BD in ((image_BD, text_BD), (text_BD, image_BD)):
                    utility_B[rows_R] += sign * _loss_as_negative(one_BD, rows_R, other_BD[rows_C].float(), model)
    return np.concatenate(rows), np.concatenate(scores)


def _loss_as_negative(all_BD: torch.Tensor, rows_R: np.ndarray, chosen_CD: torch.Tensor, model: Embedded) -> np.ndarray:
    blocks = (all_BD[rows].float() for rows in torch.as_tensor(rows_R, device=all_BD.device).split(_BLOCK))
    sums = [softplus((block @ chosen_CD.T).mul_(model.scale).add_(model.bias)).sum(1) for block in blocks]
    return torch.cat(sums).cpu().numpy()
