"""How much of an image's probability lies with unwanted descriptions or labels."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from pairloom.curation.core.errors import PairloomError, UsageError

PROMPT = "this is a photo of {}."


def prompt_probability(images: np.ndarray, unwanted: np.ndarray, neutral: np.ndarray, scale: float) -> np.ndarray:
    """A softmax over all prompts: SigLIP's own probabilities are low for any prompt as vague as these."""
    logits = scale * images.astype(np.float64) @ np.concatenate([unwanted, neutral]).astype(np.float64).T
    weights = np.exp(logits - logits.max(1, keepdims=True))
    return weights[:, : len(unwanted)].sum(1) / weights.sum(1)


class Classifier:
    def __init__(self, folder: str, labels: Sequence[str], device: str) -> None:
        import transformers

        from pairloom.curation.models.devices import Device

        transformers.logging.disable_progress_bar()
        self._device = Device(device)
        try:
            self._processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
            self._model = transformers.AutoModelForImageClassification.from_pretrained(
                folder, use_safetensors=True, trust_remote_code=False
            ).to(self._device.torch)
        except (OSError, ValueError) as error:
            raise PairloomError(f"content.classifier cannot be loaded: {str(error).splitlines()[0]}") from None
        self._columns = label_columns(self._model.config.id2label, labels)

    def probability(self, jpegs: Sequence[bytes]) -> np.ndarray:
        import torch

        inputs = self._processor([Image.open(io.BytesIO(jpeg)) for jpeg in jpegs], return_tensors="pt")
        with torch.no_grad():
            logits = self._model(**inputs.to(self._device.torch)).logits
        if logits.shape[1] == 1 or self._model.config.problem_type == "multi_label_classification":
            return logits[:, self._columns].sigmoid().amax(1).cpu().numpy()
        return logits.softmax(1)[:, self._columns].sum(1).cpu().numpy()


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
