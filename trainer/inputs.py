"""Turns the pairs chosen for a step into the arrays that the learner takes."""

from collections.abc import Sequence

import pyarrow as pa

from pairloom.curation.models.inputs import PixelCache
from pairloom.trainer.augmentation import Inputs, augmented
from pairloom.trainer.settings import TrainSettings
from pairloom.trainer.students import Description


class InputMaker:
    def __init__(self, settings: TrainSettings, description: Description, rank: int) -> None:
        self._settings, self._description, self._rank = settings, description, rank
        self._pixels = PixelCache()

    def __call__(self, step: int, pairs: pa.Table, jpegs: Sequence[bytes]) -> Inputs:
        preprocessor, patches = self._description.preprocessor, self._description.architecture.patches
        pixels = self._pixels.of(preprocessor, pairs["sample"].to_pylist(), lambda rows: [jpegs[n] for n in rows])
        inputs = Inputs(pixels, preprocessor.tokens(pairs["text"].to_pylist()))
        return augmented(inputs, patches, preprocessor.pad_id, self._settings, step, self._rank)
