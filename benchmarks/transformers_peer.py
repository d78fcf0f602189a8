"""SigLIP as Transformers' documentation runs it: float32, on every core.

python -m benchmarks.transformers_peer MODEL IMAGE LABEL...
"""

import sys
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from transformers import AutoModel, AutoProcessor

BATCH = 16


class Peer:
    def __init__(self, name: str) -> None:
        self._model, self._processor = AutoModel.from_pretrained(name).eval(), AutoProcessor.from_pretrained(name)

    def images(self, files: Sequence) -> np.ndarray:
        def embed(batch: Sequence) -> torch.Tensor:
            inputs = self._processor(images=[Image.open(file).convert("RGB") for file in batch], return_tensors="pt")
            return self._model.get_image_features(**inputs).pooler_output

        return _in_batches(embed, files)

    def texts(self, texts: Sequence[str]) -> np.ndarray:
        def embed(batch: Sequence[str]) -> torch.Tensor:
            options = {"padding": "max_length", "max_length": 64, "truncation": True, "return_tensors": "pt"}
            inputs = self._processor(text=[text.lower() for text in batch], **options)
            return self._model.get_text_features(**inputs).pooler_output

        return _in_batches(embed, texts)


@torch.no_grad()
def _in_batches(embed, items: Sequence) -> np.ndarray:
    vectors = torch.cat([embed(items[start : start + BATCH]) for start in range(0, len(items), BATCH)])
    return torch.nn.functional.normalize(vectors).numpy()


if __name__ == "__main__":
    name, image, *labels = sys.argv[1:]
    peer = Peer(name)
    print(peer.texts([f"this is a photo of {label}." for label in labels]) @ peer.images([image])[0])
