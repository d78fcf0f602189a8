"""What trials are scored on: a source, or the samples that they leave out."""

from statistics import fmean

import numpy as np

from pairloom.curation.core.blobs import digest
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.selection.embedded import embedded
from pairloom.curation.selection.samples import Samples
from pairloom.curation.selection.settings import SelectionSettings
from pairloom.curation.selection.shares import split_samples
from pairloom.trainer.evaluation.identity import checksums
from pairloom.trainer.evaluation.retrieval import KS, retrieval_scores


class HeldOut:
    """Each sample with one of its texts, all languages together. It is scored like a `Retrieval`."""

    def __init__(self, dataset: Dataset, settings: SelectionSettings) -> None:
        held = Samples(dataset, split_samples(dataset, settings)[1], settings, with_embeddings=False)
        self._dataset, self._pairs = dataset, held.offer(np.arange(len(held)), np.random.default_rng(0)).pairs

    def identity(self) -> str:
        images = checksums(self._dataset.jpegs(self._pairs))
        return digest(sorted(zip(images, self._pairs["text"].to_pylist(), strict=True)))

    def scores(self, encoder: Encoder) -> dict[str, float]:
        pixels = encoder.preprocessor.pixels(self._dataset.jpegs(self._pairs))
        images, texts, *_ = embedded(encoder, pixels, self._pairs)
        return retrieval_scores(images, texts, self._pairs["text"].to_pylist(), np.arange(len(images)))


def both_ways(scores: dict[str, float]) -> dict[int, float]:
    return {k: fmean(scores[f"{way}_r{k}"] for way in ("image_to_text", "text_to_image")) for k in KS}
