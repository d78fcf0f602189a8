"""Pairs as one model sees them. B: pairs. D: embedding width."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

if TYPE_CHECKING:
    from pairloom.curation.models.encoder import Encoder


class Embedded(NamedTuple):
    """Unit embeddings, with the model's temperature and bias."""

    image_BD: np.ndarray
    text_BD: np.ndarray
    scale: float
    bias: float

    def rows(self, rows: np.ndarray | slice) -> "Embedded":
        return self._replace(image_BD=self.image_BD[rows], text_BD=self.text_BD[rows])

    def cosines(self) -> np.ndarray:
        return np.einsum("bd,bd->b", self.image_BD, self.text_BD, dtype=np.float32)

    def losses(self) -> np.ndarray:
        """The sigmoid loss of each pair against itself."""
        return np.logaddexp(0, -(self.scale * self.cosines() + self.bias))


def embedded(encoder: "Encoder", pixels: np.ndarray, pairs: pa.Table) -> Embedded:
    return Embedded(encoder.images(pixels), encoder.texts(pairs["text"].to_pylist()), encoder.scale, encoder.bias)


def joined(slices: Sequence[Embedded]) -> Embedded:
    if len(slices) == 1:
        return slices[0]
    images, texts = (np.concatenate(vectors) for vectors in zip(*(piece[:2] for piece in slices), strict=True))
    return slices[0]._replace(image_BD=images, text_BD=texts)
