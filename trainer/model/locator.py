"""Finds what a phrase names, with the decoder of a run that trained one."""

import os
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch

from pairloom.curation.core.errors import UsageError
from pairloom.curation.models.devices import Device
from pairloom.curation.models.siglip import Siglip
from pairloom.trainer.config.losses import DecoderSettings
from pairloom.trainer.model.decoder import BOX_TOKENS, REFERRING, Decoder, Vocabulary
from pairloom.trainer.model.loading import newest_files
from pairloom.trainer.model.state import OBJECTIVES, SPEC, WEIGHTS, State
from pairloom.trainer.model.student import Tensors
from pairloom.trainer.runs.run import open_run

_PREFIX = "locca.decoder."
_BATCH = 32


class Locator:
    def __init__(self, state: State, settings: DecoderSettings, device: str = "auto") -> None:
        spec = state.spec
        self._device, self._preprocessor = Device(device).torch, spec.preprocessor
        self._vocabulary = Vocabulary(spec, settings)
        self._tower = Siglip(spec.architecture, spec.preprocessor, state.weights).towers().visual.to(self._device)
        with torch.device("meta"):
            self._decoder = Decoder(self._vocabulary)
        self._decoder.load_state_dict(_decoder_weights(state), assign=True)
        self._decoder.to(self._device)

    @classmethod
    def of_state(cls, state: State, settings: DecoderSettings, device: str = "auto") -> Self | None:
        """None if it has no decoder."""
        return cls(state, settings, device) if _decoder_weights(state) else None

    @classmethod
    def of_run(cls, run: str | os.PathLike[str], device: str = "auto") -> Self:
        """At the run's newest checkpoint."""
        opened = open_run(run)
        state = State.parse(newest_files(opened, SPEC, WEIGHTS, OBJECTIVES).files)
        if not (locator := cls.of_state(state, opened.record.settings.decoder, device)):
            raise UsageError(f"the run {opened.url} has no decoder; train with decoder.weight=1 or a siglip2 recipe")
        return locator

    def locate(self, images: Sequence[np.ndarray], phrases: Sequence[str]) -> np.ndarray:
        """For each RGB image and its phrase, the box x0, y0, x1, y1 in 0..1."""
        if len(images) != len(phrases):
            raise UsageError(f"each image needs one phrase, but there are {len(images)} and {len(phrases)}")
        images = list(images)
        distinct = {id(image): image for image in images}
        rows = {name: self.prepared(image) for name, image in distinct.items()}
        return self.locate_prepared([rows[id(image)] for image in images], phrases)

    def prepared(self, rgb: np.ndarray) -> np.ndarray:
        return self._preprocessor.prepared(rgb)

    def locate_prepared(self, images: Sequence[np.ndarray], phrases: Sequence[str]) -> np.ndarray:
        batches = (slice(start, start + _BATCH) for start in range(0, len(images), _BATCH))
        return np.concatenate([np.empty((0, 4)), *(self._located(images[rows], phrases[rows]) for rows in batches)])

    @torch.no_grad()
    def _located(self, images: Sequence[np.ndarray], phrases: Sequence[str]) -> np.ndarray:
        vocabulary, sides = self._vocabulary, self._vocabulary.box_ids
        # An image that comes with several phrases is encoded once.
        _, firsts, places = np.unique([id(image) for image in images], return_index=True, return_inverse=True)
        pixels = np.stack([images[row] for row in firsts])
        encoded = self._tower.patches(torch.from_numpy(pixels).to(self._device))
        patches = [None if part is None else part[places] for part in encoded]
        prompt = np.insert(vocabulary.phrase_tokens(phrases), 0, vocabulary.special(REFERRING), axis=1)
        tokens = torch.from_numpy(prompt).to(self._device)
        for _ in range(BOX_TOKENS):
            logits = self._decoder([tokens], *patches)[:, -1] @ self._decoder.head.weight[sides.start : sides.stop].T
            # The median, since the probability is spread over neighbouring places and its peak is noisy.
            median = (logits.softmax(1).cumsum(1) < 0.5).sum(1, keepdim=True)
            tokens = torch.cat([tokens, sides.start + median], 1)
        corners = vocabulary.boxes(tokens[:, -BOX_TOKENS:].cpu().numpy()).reshape(-1, 2, 2)
        return np.sort(corners, axis=1).reshape(-1, 4)


def _decoder_weights(state: State) -> Tensors:
    return {name.removeprefix(_PREFIX): value for name, value in state.objectives.items() if name.startswith(_PREFIX)}
