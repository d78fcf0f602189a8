"""Embeds images and texts with a frozen model, as fast as the device allows."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from pairloom.curation.core.errors import UsageError
from pairloom.curation.models.architecture import check_side
from pairloom.curation.models.arithmetic import make_fast
from pairloom.curation.models.devices import Device
from pairloom.curation.models.int8 import ROTATED_WIDTH
from pairloom.curation.models.serving.tensors import Tensors, TorchNetwork
from pairloom.curation.models.siglip import Siglip
from pairloom.curation.models.vision import patch_count

Function = Callable[[torch.Tensor], torch.Tensor]
_LEAST_INT8_COSINE = 0.995


class Encoder:
    """Embeddings are float32 and of unit length. Each tower is made ready when it is first needed.

    `precision` is `auto`, which takes int8 where it can, `int8`, `bfloat16` or `float32`.
    With an `image_size` below the model's own, images have fewer patches and cost less.
    """

    def __init__(self, model: Siglip, device: Device, precision: str = "auto", image_size: int | None = None) -> None:
        self.architecture, self.preprocessor = model.architecture, model.preprocessor
        if image_size:
            check_side("image_size", image_size, self.architecture.patch_size)
            self.preprocessor = self.preprocessor.at_size(image_size)
        self.scale, self.bias = model.weights["logit_scale"].exp().item(), model.weights["logit_bias"].item()
        self._model, self._may_use_int8 = model, precision in ("auto", "int8") and device.has_avx2
        self._device, self._precision = device, device.float_precision("auto" if precision == "int8" else precision)
        device.keep_freed_memory()

    def images(self, pixels: np.ndarray) -> np.ndarray:
        return self._embed(lambda: self._image_tower, pixels, self._image_values(pixels.shape))

    def jpegs(self, jpegs: Sequence[bytes]) -> np.ndarray:
        return self.images(self.preprocessor.pixels(jpegs))

    def texts(self, texts: Sequence[str]) -> np.ndarray:
        return self._embed(lambda: self._text_tower, self.preprocessor.tokens(texts), self._text_values)

    def image_network(self) -> TorchNetwork:
        shape = self.preprocessor.prepared(_drawing())[None].shape
        return self._network(self._image_tower, self._image_values(shape))

    def text_network(self) -> TorchNetwork:
        return self._network(self._text_tower, self._text_values)

    def patches(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each patch's features, in row order, and each image's. Neither is brought to unit length."""
        if self.architecture.backbone:
            raise UsageError(f"this model's image tower is a {self.architecture.backbone}, which has no patches")
        tower = self._image_tower

        def both(batch: torch.Tensor) -> torch.Tensor:
            patches = tower.patches(batch)
            return torch.cat([patches.tokens, tower.pooled(patches)[:, None]], 1)

        features = self._in_batches(both, pixels, self._image_values(pixels.shape))
        return features[:, :-1], features[:, -1]

    @cached_property
    def _image_tower(self) -> Any:
        if self.architecture.backbone:
            return self._model.towers().visual.eval().to(self._device.torch)
        return self._tower("visual", self.architecture.vision.width, lambda: self.preprocessor.prepared(_drawing()))

    @cached_property
    def _text_tower(self) -> Function:
        return self._tower("text", self.architecture.text.width, lambda: self.preprocessor.tokens(["a red box"])[0])

    @torch.no_grad()
    def _tower(self, name: str, width: int, probe: Callable[[], np.ndarray]) -> Function:
        """In int8 only if that leaves a probe's embedding close to float32's: some weights do not bear rounding."""
        tower = self._model.towers().get_submodule(name)
        if self._may_use_int8 and width % ROTATED_WIDTH == 0:
            inputs = torch.from_numpy(probe()[None])
            fast = make_fast(self._model.towers().get_submodule(name), self._device, self._precision, int8=True)
            [expected], [found] = self._run(tower, "float32", inputs), self._run(fast, self._precision, inputs)
            if _unit(expected) @ _unit(found) >= _LEAST_INT8_COSINE:
                return fast
        return make_fast(tower, self._device, self._precision, int8=False)

    def _image_values(self, shape: Sequence[int]) -> int:
        return patch_count(self.architecture, shape) * self.architecture.vision.width

    @property
    def _text_values(self) -> int:
        return self.architecture.context_length * self.architecture.text.width

    def _network(self, tower: Function, values_each: int) -> TorchNetwork:
        def forward(inputs: torch.Tensor) -> Tensors:
            with self._device.autocast(self._precision):
                vectors = tower(inputs)
            return {"vectors": torch.nn.functional.normalize(vectors.float())}

        return TorchNetwork(forward, self._device, self._device.batch_size(values_each))

    def _embed(self, tower: Callable[[], Function], inputs: np.ndarray, values_each: int) -> np.ndarray:
        if not len(inputs):
            return np.empty((0, self.architecture.vision.width), np.float32)
        return _unit(self._in_batches(tower(), inputs, values_each))

    def _in_batches(self, tower: Function, inputs: np.ndarray, values_each: int) -> np.ndarray:
        kind, threads = self._device.kind, torch.get_num_threads()
        batches = torch.from_numpy(inputs).split(self._device.batch_size(values_each))
        run = partial(self._run, tower, self._precision)
        if kind != "cpu" or not 1 < threads <= len(batches):
            return np.concatenate(list(map(run, batches)))
        # A batch for each core is quicker than all cores on each batch, where they wait for each other at every layer.
        try:
            with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
                return np.concatenate(list(pool.map(run, batches)))
        finally:
            torch.set_num_threads(threads)

    def _run(self, tower: Function, precision: str, batch: torch.Tensor) -> np.ndarray:
        with torch.no_grad(), self._device.autocast(precision):
            return tower(batch.to(self._device.torch)).float().cpu().numpy()


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


def _drawing() -> np.ndarray:
    """Flat colours suffer more from rounding than photos do."""
    rgb = np.full((224, 224, 3), 255, np.uint8)
    rgb[60:140, 50:120] = 200, 0, 0
    return rgb
