"""Turns the pairs chosen for a step into the arrays that the learner takes."""

from collections.abc import Sequence

import pyarrow as pa

from pairloom.curation.selection.decoders import Decoders
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.data.augmentation import random_windows
from pairloom.trainer.data.raw_batch import Draws, Inputs, RawBatch
from pairloom.trainer.model.student import ModelSpec
from pairloom.trainer.objectives import objectives_of


class InputMaker:
    def __init__(self, settings: TrainSettings, spec: ModelSpec, rank: int, decoders: Decoders | None = None) -> None:
        self._settings, self._spec, self._rank = settings, spec, rank
        self._decoders = decoders or Decoders()

    def close(self) -> None:
        self._decoders.close()

    def __call__(self, step: int, pairs: pa.Table, jpegs: Sequence[bytes]) -> Inputs:
        draws = Draws(self._settings, step, self._rank)
        windows = random_windows(self._settings.augment, draws)
        raw = RawBatch(self._settings, pairs, jpegs, draws, windows, self._decoders)
        inputs = self._spec.inputs(raw)
        for objective in objectives_of(self._settings).values():
            inputs |= objective.inputs(raw, self._spec, inputs)
        return inputs
