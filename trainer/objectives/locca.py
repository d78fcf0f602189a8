"""LocCa: a decoder writes each image's caption, the box of a phrase, and the phrase of a box.

N: pairs. L: tokens of all three sequences.
"""

import numpy as np

from pairloom.curation.models.devices import Device
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.data.augmentation import boxes_in_windows
from pairloom.trainer.data.raw_batch import Inputs, RawBatch
from pairloom.trainer.model.decoder import CAPTION, GROUNDED, MASK, REFERRING, Decoder, Vocabulary
from pairloom.trainer.model.student import PATCH_TOKENS, VALID_PATCHES, ModelSpec, Student, Tensors
from pairloom.trainer.objectives.base import Objective
from pairloom.trainer.objectives.blockwise import vocabulary_loss

_TASKS = {"caption": CAPTION, "referring": REFERRING, "grounded": GROUNDED}
# With less of it left in the crop, a region's phrase may no longer describe what is seen.
_LEAST_VISIBLE = 0.5


class Locca(Objective):
    def __init__(self, student: Student, settings: TrainSettings, device: Device) -> None:
        super().__init__(student, settings, device)
        self.decoder = Decoder(Vocabulary(student.spec, settings.decoder))
        self.weights = dict.fromkeys(_TASKS, settings.decoder.weight)

    @classmethod
    def is_on(cls, settings: TrainSettings) -> bool:
        return settings.decoder.weight > 0

    @classmethod
    def inputs(cls, raw: RawBatch, spec: ModelSpec, made: Inputs) -> Inputs:
        vocabulary, preprocessor = Vocabulary(spec, raw.settings.decoder), spec.preprocessor
        phrases, boxes, has_region = drawn_regions(raw)
        phrase, box = vocabulary.phrase_tokens(phrases), vocabulary.box_tokens(boxes)
        targets = {
            "caption": preprocessor.tokens(raw.pairs["text"].to_pylist()),
            "referring": np.hstack([phrase, box]),
            "grounded": np.hstack([box, phrase]),
        }
        inputs: Inputs = {"parallel": raw.draws(1)[:, 0] < raw.settings.decoder.parallel_share}
        for name, tokens in targets.items():
            counted = (tokens != preprocessor.pad_id) & (has_region[:, None] | (name == "caption"))
            inputs[f"{name}_prompt"], inputs[f"{name}_target"] = vocabulary.prompted(_TASKS[name], tokens), tokens
            # A mean within each pair, so that micro-batches and ranks add up to the whole batch.
            inputs[f"{name}_share"] = (counted / counted.sum(1, keepdims=True).clip(1)).astype(np.float32)
        inputs["caption_prompt"][inputs["parallel"]] = vocabulary.special(MASK)
        return inputs

    def pair_losses(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        prompts = [inputs[f"{name}_prompt"] for name in _TASKS]
        states_NLD = self.decoder(prompts, outputs[PATCH_TOKENS], outputs.get(VALID_PATCHES), inputs["parallel"])
        losses = {}
        for name, states in zip(_TASKS, states_NLD.split([ids.shape[1] for ids in prompts], 1), strict=True):
            targets, shares = inputs[f"{name}_target"], inputs[f"{name}_share"] / len(states)
            if self.device.kind == "cpu":
                # Elsewhere, a shape that depends on the data costs more than the padding does.
                counted = shares > 0
                states, targets, shares = states[counted][None], targets[counted][None], shares[counted][None]
            losses[name] = vocabulary_loss(states, self.decoder.head.weight, targets, shares)
        return losses


def drawn_regions(raw: RawBatch) -> tuple[list[str], np.ndarray, np.ndarray]:
    """For each pair, one of its regions as it lies in the student's view: phrase, box, and whether there is one."""
    count, draws = len(raw.pairs), raw.draws(1)[:, 0]
    phrases, boxes, found = [""] * count, np.zeros((count, 4)), np.zeros(count, bool)
    for row, regions in enumerate(raw.pairs["regions"].to_pylist()):
        if regions:
            seen = boxes_in_windows(np.array([region["box"] for region in regions]), raw.windows[row])
            if len(visible := np.flatnonzero(_areas(seen.clip(0, 1)) > _LEAST_VISIBLE * _areas(seen))):
                chosen = visible[int(float(draws[row]) * len(visible))]
                phrases[row], boxes[row], found[row] = regions[chosen]["phrase"], seen[chosen].clip(0, 1), True
    return phrases, boxes, found


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
