"""How much of an image's probability lies with unwanted descriptions or labels."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.curation.models.serving.model import Arrays, Model, Network

PROMPT = "this is a photo of {}."
_BATCH = {"cpu": 16, "cuda": 128}


def prompt_probability(images: np.ndarray, unwanted: np.ndarray, neutral: np.ndarray, scale: float) -> np.ndarray:
    """A softmax over all prompts: SigLIP's own probabilities are low for any prompt as vague as these."""
    logits = scale * images.astype(np.float64) @ np.concatenate([unwanted, neutral]).astype(np.float64).T
    weights = np.exp(logits - logits.max(1, keepdims=True))
    return weights[:, : len(unwanted)].sum(1) / weights.sum(1)


@dataclass(frozen=True)
class Classifier(Model):
    """Takes stored JPEGs, and gives the `probability` of the labels."""

    folder: str
    revision: str
    labels: tuple[str, ...]

    def prepare(self, items: Sequence[bytes]) -> Arrays:
        # Already scaled: each kind of processor has its own way.
        images = [Image.open(io.BytesIO(jpeg)) for jpeg in items]
        inputs = _processor(self.folder, self.revision)(images, return_tensors="pt")
        return {name: tensor.numpy() for name, tensor in inputs.items()}

    def load(self, device: str) -> Network:
        import torch
        import transformers

        from pairloom.curation.models.devices import Device
        from pairloom.curation.models.serving.tensors import Tensors, TorchNetwork

        transformers.logging.disable_progress_bar()
        place = Device(device)
        try:
            _processor(self.folder, self.revision)
            model = transformers.AutoModelForImageClassification.from_pretrained(
                self.folder, use_safetensors=True, trust_remote_code=False
            ).to(place.torch)
        except (OSError, ValueError) as error:
            raise PairloomError(f"content.classifier cannot be loaded: {str(error).splitlines()[0]}") from None
        columns = torch.tensor(label_columns(model.config.id2label, self.labels), device=place.torch)

        def forward(**inputs: torch.Tensor) -> Tensors:
            logits = model(**inputs).logits.float()
            if logits.shape[1] == 1 or model.config.problem_type == "multi_label_classification":
                return {"probability": logits[:, columns].sigmoid().amax(1)}
            return {"probability": logits.softmax(1)[:, columns].sum(1)}

        return TorchNetwork(forward, place, _BATCH[device])


@lru_cache(maxsize=2)
def _processor(folder: str, revision: str) -> Any:
    import transformers

    return transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)


def label_columns(names: dict, labels: Sequence[str]) -> list[int]:
    """A label such as "tabby, tabby cat" answers to each of its names."""
    columns = set()
    for label in labels:
        found = {
            int(n) for n, name in names.items() if label.casefold() in (name.casefold(), *name.casefold().split(", "))
        }
        if not found:
            raise UsageError(
                f"content.labels: no label {label!r}; the classifier has {', '.join([*names.values()][:10])}"
            )
        columns |= found
    return sorted(columns)
