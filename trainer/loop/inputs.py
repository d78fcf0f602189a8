"""Turns the pairs chosen for a step into the arrays that the learner takes."""

from collections.abc import Sequence

import pyarrow as pa

from pairloom.curation.models.inputs import PixelCache
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.data.augmentation import random_windows
from pairloom.trainer.data.raw_batch import Draws, Inputs, RawBatch
from pairloom.trainer.model.student import ModelSpec
from pairloom.trainer.objectives import objectives_of


class InputMaker:
    def __init__(self, settings: TrainSettings, spec: ModelSpec, rank: int) -> None:
        self._settings, self._spec, self._rank = settings, spec, rank
        self._cache = PixelCache()

    def __call__(self, step: int, pairs: pa.Table, jpegs: Sequence[bytes]) -> Inputs:
        draws = Draws(self._settings, step, self._rank)
        raw = RawBatch(self._settings, pairs, jpegs, draws, random_windows(self._settings.augment, draws), self._cache)
        inputs = self._spec.inputs(raw)
        for objective in objectives_of(self._settings).values():
            inputs |= objective.inputs(raw, self._spec, inputs)
        return inputs
