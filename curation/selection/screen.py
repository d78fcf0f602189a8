"""Rules out mismatched pairs with the reference alone, at a cut that is calibrated on the dataset itself.

B: pairs. F: foils, images that a text is compared with. D: embedding width.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from pairloom.curation.selection.embedded import Embedded

_MOST_FOILS, _LEAST_PAIRS, _MISMATCHES_PER_PAIR = 256, 32, 8
# Beyond this, it is likelier that the reference cannot read the data than that all of the data is wrong.
_MOST_WRONG = 0.85


@dataclass(frozen=True)
class Screen:
    foil_FD: np.ndarray
    cut: float
    """Below this fit, a pair is more likely mismatched than not."""
    wrong_share: float

    @classmethod
    def calibrated(cls, sample: Embedded) -> Self | None:
        """Takes pairs in random order. None if the reference cannot tell them from pairs that we mismatch."""
        if len(sample.image_BD) < _LEAST_PAIRS:
            return None
        foils = min(_MOST_FOILS, len(sample.image_BD) // 4)
        foil_FD, pairs = sample.image_BD[:foils].astype(np.float32), sample.rows(slice(foils, None))
        shuffled = (
            pairs._replace(image_BD=np.roll(pairs.image_BD, 1 + shift, 0)) for shift in range(_MISMATCHES_PER_PAIR)
        )
        fits = np.sort(_fits(pairs, foil_FD))
        mismatched = np.sort(np.concatenate([_fits(wrong, foil_FD) for wrong in shuffled]))
        # Half of the wrong pairs lie below the median of the mismatched ones, and next to none of the right.
        wrong_share = 2 * float(np.mean(fits < np.median(mismatched)))
        if wrong_share > _MOST_WRONG:
            return None
        below = np.arange(len(fits)) / len(fits)
        wrong_below = wrong_share * np.searchsorted(mismatched, fits) / len(mismatched)
        best = np.argmax(wrong_below - (below - wrong_below))
        return cls(foil_FD, float(fits[best]) if best else -math.inf, wrong_share)

    def fits(self, pairs: Embedded) -> np.ndarray:
        return _fits(pairs, self.foil_FD)


def _fits(pairs: Embedded, foil_FD: np.ndarray) -> np.ndarray:
    """The log odds of each text's own image against a random one.

    Unlike the cosine, this means the same for a vague text and a precise one, and in every language.
    """
    image_BD, text_BD = (torch.tensor(side).float() for side in pairs[:2])
    against_foils_B = (pairs.scale * (text_BD @ torch.tensor(foil_FD).T)).logsumexp(1) - math.log(len(foil_FD))
    return (pairs.scale * (image_BD * text_BD).sum(1) - against_foils_B).numpy()
