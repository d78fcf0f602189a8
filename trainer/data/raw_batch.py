"""A step's pairs on their way to becoming arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pairloom.curation.models.inputs import Preprocessor
from pairloom.curation.selection.decoders import Decoders
from pairloom.trainer.config.settings import TrainSettings

Inputs = dict[str, np.ndarray]
"""Arrays by name, each with one row for each of a rank's pairs."""


class Draws:
    """Drawn from the seed and the step for the whole batch, so that neither device nor ranks change them."""

    def __init__(self, settings: TrainSettings, step: int, rank: int) -> None:
        self._settings, self._rank = settings, rank
        self._rng = np.random.default_rng([settings.seed, step])

    def __call__(self, count: int) -> np.ndarray:
        """`count` numbers in [0, 1) for each of this rank's pairs."""
        whole = self._rng.random((self._settings.batch_size, count), np.float32)
        return np.split(whole, self._settings.workers)[self._rank]

    def subsets(self, count: int, size: int) -> np.ndarray:
        """For each pair, `size` distinct numbers below `count`."""
        return self(count).argsort(1, kind="stable")[:, :size]

    def shared_choice(self, options: Sequence[int]) -> int:
        """The same on every rank."""
        return options[int(self._rng.integers(len(options)))]


@dataclass
class RawBatch:
    settings: TrainSettings
    pairs: pa.Table
    jpegs: Sequence[bytes]
    draws: Draws
    windows: np.ndarray
    """The part of each image that the student sees: x0, y0, x1, y1 in 0..1, with x0 > x1 if it is mirrored."""
    decoders: Decoders

    def pixels(self, preprocessor: Preprocessor) -> np.ndarray:
        """The whole images, without augmentation."""
        return self.decoders.pixels(preprocessor, self.pairs["sample"].to_pylist(), self.jpegs)
