"""Turns the pairs chosen for a step into the arrays that the learner takes."""

from collections.abc import Sequence

import pyarrow as pa

from pairloom.curation.models.inputs import PixelCache
from pairloom.trainer.augmentation import random_windows
from pairloom.trainer.blueprint import Blueprint
from pairloom.trainer.draft import Draft, Draws, Inputs
from pairloom.trainer.objectives import objectives_of
from pairloom.trainer.settings import TrainSettings


class InputMaker:
    def __init__(self, settings: TrainSettings, blueprint: Blueprint, rank: int) -> None:
        self._settings, self._blueprint, self._rank = settings, blueprint, rank
        self._cache = PixelCache()

    def __call__(self, step: int, pairs: pa.Table, jpegs: Sequence[bytes]) -> Inputs:
        draws = Draws(self._settings, step, self._rank)
        draft = Draft(self._settings, pairs, jpegs, draws, random_windows(self._settings.augment, draws), self._cache)
        inputs = self._blueprint.inputs(draft)
        for objective in objectives_of(self._settings).values():
            inputs |= objective.inputs(draft, self._blueprint, inputs)
        return inputs
