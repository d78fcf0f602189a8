"""OWL-ViT and OWLv2, split so that an image and a phrase are each encoded once.

N: images. S: patches. K: kept boxes. D: width.
"""

import json
from pathlib import Path

import torch
import transformers
from torch import nn

from pairloom.curation.models.devices import Device
from pairloom.curation.models.serving.tensors import Tensors
from pairloom.curation.regions.settings import CANDIDATES
from pairloom.curation.regions.speed import fastest_precision, speed_up

_LEAST_SHARE_INSIDE = 0.5
# One image already overflows a CPU's cache, and a few together share the reading of the weights.
_CPU_BATCH_FACTOR = 5


class Detector:
    """No shape depends on a value, so a GPU is never asked for one."""

    def __init__(self, folder: Path, device: Device, precision: str = "auto") -> None:
        transformers.logging.disable_progress_bar()
        self._model = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
        ).requires_grad_(False)
        self.device, self._precision = device, fastest_precision(device) if precision == "auto" else precision
        config, processor = self._model.config, json.loads((folder / "preprocessor_config.json").read_bytes())
        self._towers, self._is_v2 = getattr(self._model, config.model_type), config.model_type == "owlv2"
        self._mean, self._std = (
            255 * torch.tensor(processor[name], device=device.torch)[:, None, None]
            for name in ("image_mean", "image_std")
        )
        vision = config.vision_config
        values = (vision.image_size // vision.patch_size) ** 2 * vision.hidden_size
        self.batch_size = device.batch_size(values // _CPU_BATCH_FACTOR if device.kind == "cpu" else values)
        speed_up(self._towers.vision_model, self._towers.text_model, device, self._precision)
        self._model.to(device.torch)
        device.keep_freed_memory()

    def phrases(self, ids: torch.Tensor, lengths: torch.Tensor) -> Tensors:
        """Embeddings of unit length."""
        if self.device.kind == "cpu":
            # Attention is causal, so a batch needs padding only to its own longest phrase.
            ids = ids[:, : lengths.max()].contiguous()
        with self.device.autocast(self._precision):
            pooled = self._towers.text_model(ids).pooler_output
        return {"vectors": nn.functional.normalize(self._towers.text_projection(pooled.float()))}

    def candidates(self, pixels: torch.Tensor, filled: torch.Tensor) -> Tensors:
        """The boxes most likely to hold an object. Only the first `counts` of each image are on its picture.

        `filled` is the share of the square that each picture fills, across and down. The heads run in float32, which
        keeps the corners exact.
        """
        model, head, features_NSD = self._model, self._model.class_head, self._features(pixels)
        centres, sizes = model.box_predictor(features_NSD, features_NSD).chunk(2, -1)
        corners_NS4 = torch.cat([centres - sizes / 2, centres + sizes / 2], -1).clamp(0, 1) / filled.tile(2)[:, None]
        boxes_NS4 = corners_NS4.clamp(0, 1)
        inside_NS = _areas(boxes_NS4) > _LEAST_SHARE_INSIDE * _areas(corners_NS4)
        # OWL-ViT has no objectness head, but it learned to lower every logit of a box that holds nothing.
        objectness = model.objectness_predictor(features_NSD) if self._is_v2 else head.logit_shift(features_NSD)[..., 0]
        order_NS = objectness.masked_fill(~inside_NS, -torch.inf).argsort(dim=1, descending=True, stable=True)
        kept_NKD, boxes_NK4 = (at.take_along_dim(order_NS[:, :CANDIDATES, None], 1) for at in (features_NSD, boxes_NS4))
        directions = nn.functional.normalize(head.dense0(kept_NKD), dim=2)
        scales, steps = head.elu(head.logit_scale(kept_NKD)) + 1, directions.abs().amax(2, keepdim=True) / 127
        return {
            "boxes": boxes_NK4,
            "directions": (directions / steps).round().to(torch.int8),
            "scales": (scales * steps)[..., 0],
            "biases": (scales * head.logit_shift(kept_NKD))[..., 0],
            "counts": inside_NS.sum(1),
        }

    def _features(self, pixels: torch.Tensor) -> torch.Tensor:
        scaled = pixels.permute(0, 3, 1, 2).contiguous().float().sub_(self._mean).div_(self._std)
        vision = self._towers.vision_model
        with self.device.autocast(self._precision):
            tokens = vision(scaled).last_hidden_state
        tokens = vision.post_layernorm(tokens.float())
        return self._model.layer_norm(tokens[:, 1:] * tokens[:, :1])


def _areas(boxes: torch.Tensor) -> torch.Tensor:
    sides = (boxes[..., 2:] - boxes[..., :2]).clamp_min(0)
    return sides[..., 0] * sides[..., 1]
