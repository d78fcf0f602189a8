"""Joint batch selection (JEST, ACID) and its baselines.

B: pairs in the super-batch. R: those of them that remain. C: pairs chosen in one round. D: embedding width.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import softplus

from pairloom.curation.selection.embedded import Embedded
from pairloom.curation.selection.mixture import best_within_quotas
from pairloom.curation.selection.settings import SelectionSettings

# Rows of the loss matrix that exist at once. All of it would be 17 GB at B = 65,536.
_BLOCK = 2048


class _Term(NamedTuple):
    sign: int
    image_BD: torch.Tensor
    text_BD: torch.Tensor
    scale: float
    bias: float


def choose(
    student: Sequence[Embedded],
    reference: Sequence[Embedded],
    groups_B: np.ndarray,
    quotas: np.ndarray,
    settings: SelectionSettings,
    rng: np.random.Generator,
    device: torch.device,
) -> tuple[np.ndarray, np.ndarray]:
    """Gives the chosen rows, each once and so many of each group, and the score that each had when it was drawn.

    A model's embeddings come in slices, or not at all, and are put together only on the device.
    """
    # Learnability is high where the student still fails and the reference succeeds. A wrong caption defeats both.
    terms = [_term(sign, slices, device) for sign, slices in ((1, student), (-1, reference)) if slices]
    if settings.policy == "static":
        cosines_B = _cosines(terms[-1])
        rows = best_within_quotas(cosines_B, groups_B, quotas)
        return rows, cosines_B[rows]
    return _sample_jointly(terms, groups_B, _quotas_by_round(quotas, settings.chunks), settings.gain, rng)


def _term(sign: int, slices: Sequence[Embedded], device: torch.device) -> _Term:
    images, texts = (torch.cat([torch.as_tensor(piece[side], device=device) for piece in slices]) for side in (0, 1))
    return _Term(sign, images, texts, slices[0].scale, slices[0].bias)


def _cosines(term: _Term) -> np.ndarray:
    blocks = zip(term.image_BD.split(_BLOCK), term.text_BD.split(_BLOCK), strict=True)
    return torch.cat([(images.float() * texts.float()).sum(1) for images, texts in blocks]).cpu().numpy()


def _quotas_by_round(quotas: np.ndarray, chunks: int) -> list[np.ndarray]:
    places, rounds = np.repeat(np.arange(quotas.size), quotas.ravel()), min(chunks, quotas.sum())
    return [np.bincount(places[first::rounds], minlength=quotas.size).reshape(quotas.shape) for first in range(rounds)]


def _sample_jointly(
    terms: Sequence[_Term], groups_B: np.ndarray, rounds: Sequence[np.ndarray], gain: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The score of a batch is the signed sum of the models' losses over its rows and columns."""
    utility_R = np.sum([term.sign * np.logaddexp(0, -term.scale * _cosines(term) - term.bias) for term in terms], 0)
    rows_R, groups_R, rows, scores = np.arange(len(utility_R)), groups_B, [], []
    for quotas in rounds:
        # The largest after adding Gumbel noise are a draw without replacement, and nothing can overflow.
        noisy_R = gain * utility_R + rng.gumbel(size=len(groups_B))[rows_R]
        places_C = best_within_quotas(noisy_R, groups_R, quotas)
        rows.append(rows_R[places_C])
        scores.append(utility_R[places_C])
        if quotas is not rounds[-1]:
            rows_R, groups_R, utility_R = (np.delete(values, places_C) for values in (rows_R, groups_R, utility_R))
            utility_R += _as_negatives(terms, rows_R, rows[-1])
    return np.concatenate(rows), np.concatenate(scores)


def _as_negatives(terms: Sequence[_Term], rows_R: np.ndarray, rows_C: np.ndarray) -> np.ndarray:
    """What each remaining pair would add to the score as a negative of those just chosen."""
    remaining_R, chosen_C = (torch.as_tensor(rows, device=terms[0].image_BD.device) for rows in (rows_R, rows_C))
    total_R = torch.zeros(len(rows_R), device=remaining_R.device)
    for sign, image_BD, text_BD, scale, bias in terms:
        for one_BD, other_BD in ((image_BD, text_BD), (text_BD, image_BD)):
            chosen_CD = other_BD[chosen_C].float()
            for rows, total in zip(remaining_R.split(_BLOCK), total_R.split(_BLOCK), strict=True):
                total += sign * softplus((one_BD[rows].float() @ chosen_CD.T).mul_(scale).add_(bias)).sum(1)
    return total_R.cpu().numpy()
