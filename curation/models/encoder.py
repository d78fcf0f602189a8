"""Embeds images and texts with a frozen model, as fast as the device allows."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import nn

from pairloom.curation.errors import UsageError
from pairloom.curation.models.devices import Device
from pairloom.curation.models.int8 import fastest_precision, quantize_blocks
from pairloom.curation.models.packed import fuse_gelu
from pairloom.curation.models.resolution import check_side
from pairloom.curation.models.siglip import Siglip
from pairloom.curation.models.vision import image_features, patch_count, patch_tokens, pooled

_Tower = Callable[[torch.Tensor], torch.Tensor]
# Values in one layer's input. On a CPU, batches of this size stay in its cache.
_BATCH_VALUES = {"cpu": 800_000, "cuda": 40_000_000, "xla": 40_000_000}


class Encoder:
    """Takes the model over: its weights are converted in place. Embeddings are float32 and of unit length.

    With an `image_size` below the model's own, images have fewer patches and cost less.
    """

    def __init__(self, model: Siglip, device: Device, precision: str = "auto", image_size: int | None = None) -> None:
        self.architecture, self.preprocessor = model.architecture, model.preprocessor
        if image_size:
            check_side(image_size, self.architecture.patch_size)
            self.preprocessor = self.preprocessor.at_size(image_size)
        self.precision = fastest_precision(device) if precision == "auto" else precision
        self.scale, self.bias = model.towers.logit_scale.exp().item(), model.towers.logit_bias.item()
        self._device, self._towers = device, model.towers.eval().requires_grad_(False)
        # These conversions know a transformer's layers only.
        transformers = self._towers.text if self.architecture.backbone else self._towers
        if self.precision == "int8":
            quantize_blocks(transformers)
        elif self.precision == "bfloat16":
            _store_products_in_bfloat16(transformers)
            if device.kind == "cpu" and device.gains_from_bfloat16:
                fuse_gelu(transformers)
        self._towers.to(device.torch)

    def images(self, pixels: np.ndarray) -> np.ndarray:
        return self._embed(partial(image_features, self._towers.visual), pixels, self._image_values(pixels))

    def jpegs(self, jpegs: Sequence[bytes]) -> np.ndarray:
        return self.images(self.preprocessor.pixels(jpegs))

    def texts(self, texts: Sequence[str]) -> np.ndarray:
        values = self.architecture.context_length * self.architecture.text.width
        return self._embed(self._towers.encode_text, self.preprocessor.tokens(texts), values)

    def patches(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each patch's features, in row order, and each image's. Neither is brought to unit length."""
        if self.architecture.backbone:
            raise UsageError(f"this model's image tower is a {self.architecture.backbone}, which has no patches")

        def both(batch: torch.Tensor) -> torch.Tensor:
            patches = patch_tokens(self._towers.visual, batch)
            return torch.cat([patches.tokens.float(), pooled(self._towers.visual, patches).float()[:, None]], 1)

        features = self._in_batches(both, pixels, self._image_values(pixels))
        return features[:, :-1], features[:, -1]

    def _image_values(self, pixels: np.ndarray) -> int:
        return patch_count(self.architecture, pixels.shape) * self.architecture.vision.width

    def _embed(self, tower: _Tower, inputs: np.ndarray, values_each: int) -> np.ndarray:
        if not len(inputs):
            return np.empty((0, self.architecture.vision.width), np.float32)
        return self._in_batches(lambda batch: nn.functional.normalize(tower(batch).float()), inputs, values_each)

    def _in_batches(self, tower: _Tower, inputs: np.ndarray, values_each: int) -> np.ndarray:
        batches = torch.from_numpy(inputs).split(max(1, _BATCH_VALUES[self._device.kind] // values_each))
        with torch.no_grad(), self._device.autocast(self.precision):
            return np.concatenate([tower(batch.to(self._device.torch)).cpu().numpy() for batch in batches])


def _store_products_in_bfloat16(towers: nn.Module) -> None:
    """Spares autocast its conversions. Positions and norms stay float32, which keeps the residual stream exact."""
    for name, parameter in towers.named_parameters():
        if parameter.dim() > 1 and "embed" not in name and "latent" not in name:
            parameter.data = parameter.data.bfloat16()
