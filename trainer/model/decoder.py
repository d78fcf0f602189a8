"""LocCa's decoder, and the sequences that it reads.

Its tokens are the tokenizer's, then one for each place that a box's side can have, then four of its own.
N: pairs. L: tokens. S: patches. D: width.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from pairloom.curation.models.architecture import Tower
from pairloom.curation.models.attention import attention
from pairloom.curation.models.layers import Unit, layer_norm
from pairloom.trainer.config.losses import DecoderSettings
from pairloom.trainer.model.student import ModelSpec

CAPTION, REFERRING, GROUNDED, MASK = range(4)
BOX_TOKENS = 4
_BOX_FREQUENCY = 6


@dataclass(frozen=True)
class Vocabulary:
    model: ModelSpec
    settings: DecoderSettings

    @property
    def box_ids(self) -> range:
        return range(self.model.architecture.vocabulary, self.model.architecture.vocabulary + self.settings.box_bins)

    def special(self, token: int) -> int:
        return self.box_ids.stop + token

    def phrase_tokens(self, phrases: Sequence[str]) -> np.ndarray:
        return replace(self.model.preprocessor, context_length=self.settings.phrase_length).tokens(phrases)

    def box_tokens(self, boxes: np.ndarray) -> np.ndarray:
        return self.box_ids.start + np.rint(boxes.clip(0, 1) * (self.settings.box_bins - 1)).astype(np.int64)

    def boxes(self, tokens: np.ndarray) -> np.ndarray:
        return (tokens - self.box_ids.start) / (self.settings.box_bins - 1)

    def prompted(self, task: int, tokens: np.ndarray) -> np.ndarray:
        """The input from which `tokens` are predicted: the task's prefix, and all of them but the last."""
        return np.insert(tokens[:, :-1], 0, self.special(task), axis=1)


class Decoder(nn.Module):
    """Shaped like the text tower. It looks at the image tower's patch tokens, before they are pooled."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        shape, settings = vocabulary.model.architecture, vocabulary.settings
        width, depth = shape.text.width, settings.depth or max(1, shape.text.depth // 2)
        self.token_embedding = nn.Embedding(vocabulary.special(MASK) + 1, width)
        self.positions = nn.Parameter(
            torch.empty(max(shape.context_length, settings.phrase_length + BOX_TOKENS), width)
        )
        self.blocks = nn.ModuleList(_Block(shape.text, shape.vision.width) for _ in range(depth))
        self.norm, self.head = layer_norm(width), nn.Linear(width, vocabulary.box_ids.stop, bias=False)
        for table in (self.token_embedding.weight, self.positions, self.head.weight):
            nn.init.normal_(table, std=width**-0.5)
        # Neighbouring places of a box's side start alike, so that what is learned of one carries over to the next.
        places = torch.linspace(0, 1, settings.box_bins, device=self.head.weight.device)[:, None]
        for table in (self.token_embedding.weight, self.head.weight):
            angles = places * _BOX_FREQUENCY * torch.randn(width) + math.tau * torch.rand(width)
            table.data[vocabulary.box_ids.start : vocabulary.box_ids.stop] = (2 / width) ** 0.5 * angles.cos()
        for layer in self.blocks.modules():
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)

    def forward(
        self,
        sequences: Sequence[torch.Tensor],
        patches_NSD: torch.Tensor,
        valid_NS: torch.Tensor | None,
        parallel_N: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """The states that `head` turns into logits, for the sequences laid end to end.

        No sequence sees another, but they share the image's keys and values. Each is causal, except the first in the
        rows where `parallel_N` is true.
        """
        lengths = [ids.shape[1] for ids in sequences]
        tokens_NLD = self.token_embedding(torch.cat([*sequences], 1)) + torch.cat([self.positions[:n] for n in lengths])
        owners_L = torch.from_numpy(np.repeat(range(len(lengths)), lengths)).to(tokens_NLD.device)
        together_LL = owners_L[:, None] == owners_L
        mask = together_LL.tril()
        if parallel_N is not None:
            mask = mask | (parallel_N[:, None, None, None] & together_LL & (owners_L == 0))
        for block in self.blocks:
            tokens_NLD = block(tokens_NLD, mask, patches_NSD, None if valid_NS is None else valid_NS[:, None, None])
        return self.norm(tokens_NLD)


class _Block(Unit):
    def __init__(self, shape: Tower, image_width: int) -> None:
        super().__init__()
        width, self._heads = shape.width, shape.heads

        def normed(outputs: int) -> nn.Module:
            return nn.Sequential(layer_norm(width), nn.Linear(width, outputs))

        self.own, self.own_output = normed(3 * width), nn.Linear(width, width)
        self.query, self.image, self.image_output = (
            normed(width),
            nn.Linear(image_width, 2 * width),
            nn.Linear(width, width),
        )
        self.mlp = nn.Sequential(normed(shape.mlp_width), nn.GELU("tanh"), nn.Linear(shape.mlp_width, width))

    def forward(
        self, tokens_NLD: torch.Tensor, mask: torch.Tensor, patches_NSD: torch.Tensor, valid: torch.Tensor | None
    ) -> torch.Tensor:
        query, key, value = self.own(tokens_NLD).chunk(3, 2)
        tokens_NLD = tokens_NLD + self.own_output(attention(query, key, value, self._heads, mask))
        key, value = self.image(patches_NSD).chunk(2, 2)
        tokens_NLD = tokens_NLD + self.image_output(attention(self.query(tokens_NLD), key, value, self._heads, valid))
        return tokens_NLD + self.mlp(tokens_NLD)
