"""OWL-ViT and OWLv2, split so that an image and a phrase are each encoded once."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import simplejpeg
import torch
import transformers
from torch import nn

from pairloom.curation.models.devices import Device
from pairloom.curation.models.inputs import resized
from pairloom.curation.regions.boxes import Candidates, areas
from pairloom.curation.regions.settings import CANDIDATES
from pairloom.curation.regions.speed import fastest_precision, speed_up

# The detectors were trained on prompts: with bare phrases, far fewer images get a region at the same precision.
PROMPT = "a photo of a {}"
_PHRASE_BATCH = 64
_LEAST_SHARE_INSIDE = 0.5


class Detector:
    def __init__(self, folder: Path, device: Device, precision: str = "auto") -> None:
        transformers.logging.disable_progress_bar()
        self._model = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
        ).requires_grad_(False)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        self._device, self._precision = device, fastest_precision(device) if precision == "auto" else precision
        config, processor = self._model.config, json.loads((folder / "preprocessor_config.json").read_bytes())
        self._towers, self._is_v2 = getattr(self._model, config.model_type), config.model_type == "owlv2"
        self._side, self._resample = config.vision_config.image_size, processor["resample"]
        self._mean, self._std = (
            255 * torch.tensor(processor[name])[:, None, None] for name in ("image_mean", "image_std")
        )
        speed_up(self._towers.vision_model, self._towers.text_model, device, self._precision)
        self._model.to(device.torch)

    @torch.no_grad()
    def phrases(self, phrases: Sequence[str]) -> np.ndarray:
        """Embeddings of unit length."""
        limit = self._model.config.text_config.max_position_embeddings
        vectors = np.empty((len(phrases), self._model.config.projection_dim), np.float32)
        # Attention is causal, so a batch needs padding only to its own longest phrase.
        order = sorted(range(len(phrases)), key=lambda row: len(phrases[row]))
        for start in range(0, len(order), _PHRASE_BATCH):
            rows = order[start : start + _PHRASE_BATCH]
            texts = [PROMPT.format(phrases[row]) for row in rows]
            tokens = self._tokenizer(texts, padding=True, truncation=True, max_length=limit, return_tensors="pt")
            with self._device.autocast(self._precision):
                pooled = self._towers.text_model(tokens.input_ids.to(self._device.torch)).pooler_output
            vectors[rows] = nn.functional.normalize(self._towers.text_projection(pooled.float())).cpu().numpy()
        return vectors

    @torch.no_grad()
    def candidates(self, jpeg: bytes) -> Candidates:
        """The boxes most likely to hold an object. The heads run in float32, which keeps their corners exact."""
        features, filled = self._features(jpeg)
        head = self._model.class_head
        centres, sizes = (
            self._model.box_predictor(features[None], features)[0].cpu().numpy().reshape(-1, 2, 2).swapaxes(0, 1)
        )
        corners = np.hstack([centres - sizes / 2, centres + sizes / 2]).clip(0, 1) / np.tile(filled, 2)
        boxes = corners.clip(0, 1).astype(np.float32)
        directions = nn.functional.normalize(head.dense0(features)).cpu().numpy()
        scales = (head.elu(head.logit_scale(features)) + 1)[:, 0].cpu().numpy()
        shifts = head.logit_shift(features)[:, 0].cpu().numpy()
        # OWL-ViT has no objectness head, but it learned to lower every logit of a box that holds nothing.
        objectness = self._model.objectness_predictor(features[None])[0].cpu().numpy() if self._is_v2 else shifts
        inside = np.flatnonzero(areas(boxes) > _LEAST_SHARE_INSIDE * areas(corners))
        kept = inside[np.argsort(-objectness[inside], kind="stable")[:CANDIDATES]]
        steps = np.abs(directions[kept]).max(1) / 127
        rounded = (directions[kept] / steps[:, None]).round().astype(np.int8)
        return Candidates(boxes[kept], rounded, scales[kept] * steps, (scales * shifts)[kept])

    def _features(self, jpeg: bytes) -> tuple[torch.Tensor, np.ndarray]:
        """One row for each patch, and the share of the model's square that the picture fills, across and down."""
        rgb = simplejpeg.decode_jpeg(jpeg)
        # OWL-ViT squeezes a picture into its square. OWLv2 keeps the aspect, and pads below or to the right.
        sides = np.array(rgb.shape[1::-1])
        filled = sides / (sides.max() if self._is_v2 else sides)
        width, height = size = (filled * self._side).round().clip(1).astype(int)
        square = np.zeros((self._side, self._side, 3), np.uint8)
        square[:height, :width] = resized(rgb, height, width, self._resample)
        pixels = torch.from_numpy(square).permute(2, 0, 1).contiguous().float().sub_(self._mean).div_(self._std)
        vision = self._towers.vision_model
        with self._device.autocast(self._precision):
            tokens = vision(pixels[None].to(self._device.torch)).last_hidden_state[0]
        tokens = vision.post_layernorm(tokens.float())
        return self._model.layer_norm(tokens[1:] * tokens[:1]), size / self._side
