"""Embeds images and texts with a frozen model, as fast as the device allows."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import nn

from pairloom.curation.models.devices import Device, cpu_has_fast_int8
from pairloom.curation.models.fused import fuse_gelu
from pairloom.curation.models.int8 import quantize_blocks
from pairloom.curation.models.siglip import Siglip, scaled_images

# Values in one layer's input. On a CPU, batches of this size stay in its cache.
_BATCH_VALUES = {"cpu": 800_000, "cuda": 40_000_000, "xla": 40_000_000}


def fastest_precision(device: Device) -> str:
    if device.gains_from_bfloat16:
        return "bfloat16"
    return "int8" if device.kind == "cpu" and cpu_has_fast_int8() else "float32"


class Encoder:
    """Takes the model over: its weights are converted in place. Embeddings are float32 and of unit length."""

    def __init__(self, model: Siglip, device: Device, precision: str = "auto") -> None:
        self.preprocessor = model.preprocessor
        self.precision = fastest_precision(device) if precision == "auto" else precision
        self.scale, self.bias = model.towers.logit_scale.exp().item(), model.towers.logit_bias.item()
        self._device, self._towers = device, model.towers.eval().requires_grad_(False)
        if self.precision == "int8":
            quantize_blocks(self._towers)
        elif self.precision == "bfloat16":
            _store_products_in_bfloat16(self._towers)
            if device.kind == "cpu" and device.gains_from_bfloat16:
                fuse_gelu(self._towers)
        self._towers.to(device.torch)
        shape, values = model.architecture, _BATCH_VALUES[device.kind]
        self._width = shape.vision.width
        self._image_batch = max(1, values // (shape.patches * shape.vision.width))
        self._text_batch = max(1, values // (shape.context_length * shape.text.width))

    def images(self, pixels: np.ndarray) -> np.ndarray:
        return self._embed(lambda batch: self._towers.encode_image(scaled_images(batch)), pixels, self._image_batch)

    def jpegs(self, jpegs: Sequence[bytes]) -> np.ndarray:
        return self.images(self.preprocessor.pixels(jpegs))

    def texts(self, texts: Sequence[str]) -> np.ndarray:
        return self._embed(self._towers.encode_text, self.preprocessor.tokens(texts), self._text_batch)

    def _embed(self, tower: Callable[[torch.Tensor], torch.Tensor], inputs: np.ndarray, batch_size: int) -> np.ndarray:
        vectors = np.empty((len(inputs), self._width), np.float32)
        with torch.no_grad(), self._device.autocast(self.precision):
            for start in range(0, len(inputs), batch_size):
                batch = torch.from_numpy(inputs[start : start + batch_size]).to(self._device.torch)
                vectors[start : start + batch_size] = nn.functional.normalize(tower(batch).float()).cpu().numpy()
        return vectors


def _store_products_in_bfloat16(towers: nn.Module) -> None:
    """Spares autocast its conversions. Positions and norms stay float32, which keeps the residual stream exact."""
    for name, parameter in towers.named_parameters():
        if parameter.dim() > 1 and "embed" not in name and "latent" not in name:
            parameter.data = parameter.data.bfloat16()
