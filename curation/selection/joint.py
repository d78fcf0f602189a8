"""Joint batch selection (JEST, ACID) and its baselines.

B: pairs in the super-batch. C: pairs chosen in one round. D: embedding width.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import softplus

from pairloom.curation.selection.settings import SelectionSettings

# Rows of the loss matrix that exist at once. All of it would be 17 GB at B = 65,536.
_BLOCK = 8192


class Embedded(NamedTuple):
    """Pairs as one model sees them, with that model's temperature and bias."""

    image_BD: np.ndarray
    text_BD: np.ndarray
    scale: float
    bias: float

    def cosines(self) -> np.ndarray:
        return np.einsum("bd,bd->b", self.image_BD, self.text_BD, dtype=np.float32)

    def losses(self) -> np.ndarray:
        """The sigmoid loss of each pair against itself."""
        return np.logaddexp(0, -(self.scale * self.cosines() + self.bias))


def joined(slices: Sequence[Embedded]) -> Embedded:
    images, texts = (np.concatenate(vectors) for vectors in zip(*(piece[:2] for piece in slices), strict=True))
    return slices[0]._replace(image_BD=images, text_BD=texts)


def choose(
    student: Embedded | None,
    reference: Embedded | None,
    settings: SelectionSettings,
    batch_size: int,
    rng: np.random.Generator,
    device: torch.device,
) -> tuple[np.ndarray, np.ndarray]:
    """Gives the chosen rows, each once, and the score that each had when it was drawn."""
    if settings.policy == "uniform":
        return np.arange(batch_size), np.zeros(batch_size, np.float32)
    if settings.policy == "static":
        assert reference
        rows = np.argsort(-reference.cosines(), kind="stable")[:batch_size]
        return rows, reference.cosines()[rows]
    # Learnability is high where the student still fails and the reference succeeds. A wrong caption defeats both.
    terms = [(sign, model) for sign, model in ((1, student), (-1, reference)) if model]
    return sample_jointly(terms, batch_size, settings.chunks, settings.gain, rng, device)


def sample_jointly(
    terms: Sequence[tuple[int, Embedded]],
    batch_size: int,
    chunks: int,
    gain: float,
    rng: np.random.Generator,
    device: torch.device,
) -> tuple[np.ndarray, np.ndarray]:
    """The score of a batch is the signed sum of the models' losses over its rows and columns."""
    utility_B = np.sum([sign * model.losses() for sign, model in terms], axis=0)
    vectors = [[torch.as_tensor(side).to(device, torch.float32) for side in model[:2]] for _, model in terms]
    taken_B = np.zeros(len(utility_B), bool)
    rows, scores = [], []
    rounds = np.array_split(np.arange(batch_size), min(chunks, batch_size))
    for places in rounds:
        # The largest after adding Gumbel noise are a draw without replacement, and nothing can overflow.
        noisy_B = np.where(taken_B, -np.inf, gain * utility_B + rng.gumbel(size=len(utility_B)))
        chosen_C = np.argsort(-noisy_B, kind="stable")[: len(places)]
        taken_B[chosen_C] = True
        rows.append(chosen_C)
        scores.append(utility_B[chosen_C])
        if places is not rounds[-1]:
            for (sign, model), (image_BD, text_BD) in zip(terms, vectors, strict=True):
                as_image_B = _loss_as_negative(image_BD, text_BD[chosen_C], model)
                utility_B += sign * (as_image_B + _loss_as_negative(text_BD, image_BD[chosen_C], model))
    return np.concatenate(rows), np.concatenate(scores)


def _loss_as_negative(all_BD: torch.Tensor, chosen_CD: torch.Tensor, model: Embedded) -> np.ndarray:
    sums = [softplus((block @ chosen_CD.T).mul_(model.scale).add_(model.bias)).sum(1) for block in all_BD.split(_BLOCK)]
    return torch.cat(sums).cpu().numpy()
