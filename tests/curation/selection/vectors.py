"""Made-up embeddings."""

import numpy as np

from pairloom.curation.selection.embedded import Embedded


def embedded(seed, pairs, agreement=0.5, scale=10.0, bias=-4.0, width=8):
    rng = np.random.default_rng(seed)
    images = rng.normal(size=(pairs, width))
    texts = np.reshape(agreement, (-1, 1)) * images + 0.3 * rng.normal(size=(pairs, width))
    images, texts = (
        (side / np.linalg.norm(side, axis=1, keepdims=True)).astype(np.float32) for side in (images, texts)
    )
    return Embedded(images, texts, scale, bias)
