"""SigLIP as Transformers' documentation runs it, on every core, in float32 unless told otherwise.

python -m benchmarks.transformers_peer MODEL IMAGE LABEL...
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import AutoModel, AutoProcessor

BATCH = 16


def load_in(precision: str, kind: Any, name: str) -> Any:
    """`int8` is torch's dynamic quantisation of every linear layer."""
    model = kind.from_pretrained(name, dtype=torch.bfloat16 if precision == "bfloat16" else torch.float32).eval()
    if precision == "int8":
        torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, inplace=True)
    return model


class Peer:
    def __init__(self, name: str, precision: str = "float32") -> None:
        self._model, self._processor = load_in(precision, AutoModel, name), AutoProcessor.from_pretrained(name)

    def images(self, files: Sequence) -> np.ndarray:
        def embed(batch: Sequence) -> torch.Tensor:
            inputs = self._processor(images=[Image.open(file).convert("RGB") for file in batch], return_tensors="pt")
            return self._model.get_image_features(**inputs.to(self._model.dtype)).pooler_output

        return _in_batches(embed, files)

    def texts(self, texts: Sequence[str]) -> np.ndarray:
        def embed(batch: Sequence[str]) -> torch.Tensor:
            options = {"padding": "max_length", "max_length": 64, "truncation": True, "return_tensors": "pt"}
            inputs = self._processor(text=[text.lower() for text in batch], **options)
            return self._model.get_text_features(**inputs).pooler_output

        return _in_batches(embed, texts)


@torch.inference_mode()
def _in_batches(embed, items: Sequence) -> np.ndarray:
    vectors = torch.cat([embed(items[start : start + BATCH]) for start in range(0, len(items), BATCH)])
    return torch.nn.functional.normalize(vectors.float()).numpy()


if __name__ == "__main__":
    name, image, *labels = sys.argv[1:]
    peer = Peer(name)
    print(peer.texts([f"this is a photo of {label}." for label in labels]) @ peer.images([image])[0])
