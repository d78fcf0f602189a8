"""The dense losses: from small crops (SILC) and from masked patches (TIPS), the student predicts what a moving average
of itself makes of a large crop.

N: pairs. V: local views. M: masked patches. D: width. K: a head's outputs.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch
from torch import nn
from torch.nn.functional import linear, normalize

from pairloom.curation.models.devices import Device
from pairloom.trainer.config.losses import SelfDistillationSettings
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.data.augmentation import cropped, placed_windows, toned
from pairloom.trainer.data.raw_batch import Inputs, RawBatch
from pairloom.trainer.distributed.ranks import mean_over_ranks, row_parts
from pairloom.trainer.model.student import ModelSpec, Student, Tensors
from pairloom.trainer.objectives.base import Objective, follow, frozen_copy

TEACHER_TEMPERATURE, STUDENT_TEMPERATURE, CENTRE_MOMENTUM = 0.04, 0.1, 0.9
_GLOBAL_AREAS, _LOCAL_AREAS, _MOST_ASPECT, _TONE = (0.4, 1.0), (0.05, 0.4), 4 / 3, 0.4


class SelfDistillation(Objective):
    def __init__(self, student: Student, settings: TrainSettings, device: Device) -> None:
        super().__init__(student, settings, device)
        options, width = settings.self_distillation, student.spec.architecture.vision.width
        factors = {"local": float(options.local_views > 0), "masked": options.masked_weight}
        self.weights = {name: options.weight * factor for name, factor in factors.items() if factor}
        self.heads = nn.ModuleDict({name: _Head(width, options) for name in self.weights})
        self.mask_token = nn.Parameter(0.02 * torch.randn(width))
        self.teacher, self.teacher_heads = frozen_copy(student.model.visual), frozen_copy(self.heads)
        for name in self.weights:
            self.register_buffer(f"{name}_centre", torch.zeros(options.prototypes))
        self._options = options
        self._seen: defaultdict[str, list[torch.Tensor]] = defaultdict(list)

    @classmethod
    def is_on(cls, settings: TrainSettings) -> bool:
        return settings.self_distillation.weight > 0

    @classmethod
    def inputs(cls, raw: RawBatch, spec: ModelSpec, made: Inputs) -> Inputs:
        options, shape = raw.settings.self_distillation, spec.architecture
        pictures = raw.pixels(replace(spec.preprocessor, naflex=None))
        places = raw.draws.subsets(shape.patches, max(1, round(options.masked_share * shape.patches)))
        masked = np.zeros((len(places), shape.patches), bool)
        np.put_along_axis(masked, places, True, 1)
        large = _views(pictures, _GLOBAL_AREAS, shape.image_size, raw)
        inputs = {"global_view": large, "masked": masked, "masked_places": places}
        if options.local_views:
            side = max(1, round(options.local_side * shape.grid)) * shape.patch_size
            small = [_views(pictures, _LOCAL_AREAS, side, raw) for _ in range(options.local_views)]
            inputs["local_views"] = np.stack(small, 1)
        return inputs

    def pair_losses(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        with torch.no_grad():
            taught = self.teacher.patches(inputs["global_view"])
            taught_N1D = self.teacher.pooled(taught)[:, None]
        losses, tower = {}, self.student.model.visual
        if "local" in self.weights:
            views = inputs["local_views"]
            local_NVD = tower(views.flatten(0, 1)).unflatten(0, views.shape[:2])
            losses["local"] = self._loss("local", local_NVD, taught_N1D)
        if "masked" in self.weights:
            guessed = tower.patches(inputs["global_view"], masked=inputs["masked"], mask_token=self.mask_token)
            places_NMD = inputs["masked_places"][..., None].expand(-1, -1, len(self.mask_token))
            losses["masked"] = self._loss("masked", *(each.tokens.gather(1, places_NMD) for each in (guessed, taught)))
        return losses

    def _loss(self, name: str, student: torch.Tensor, teacher: torch.Tensor) -> torch.Tensor:
        guess_K, target_K = self.heads[name](student), self.teacher_heads[name](teacher, is_teacher=True)
        if self._options.loss == "byol":
            return (2 - 2 * (guess_K * target_K).sum(-1)).mean()
        self._seen[name].append(target_K.mean(1).sum(0))
        wanted_K = ((target_K - self.get_buffer(f"{name}_centre")) / TEACHER_TEMPERATURE).softmax(-1)
        return -(wanted_K * (guess_K / STUDENT_TEMPERATURE).log_softmax(-1)).sum(-1).mean()

    def after_update(self) -> None:
        follow(self.teacher, self.student.model.visual, self._options.momentum)
        follow(self.teacher_heads, self.heads, self._options.momentum)
        for name, sums in self._seen.items():
            own_pairs = self.settings.batch_size // row_parts(sums[0])
            mean_K = mean_over_ranks(torch.stack(sums).sum(0) / own_pairs)
            self.get_buffer(f"{name}_centre").lerp_(mean_K, 1 - CENTRE_MOMENTUM)
        self._seen.clear()


class _Head(nn.Module):
    """DINO's gives the cosine to each prototype. BYOL's gives a direction, which the student has to predict."""

    def __init__(self, width: int, options: SelfDistillationSettings) -> None:
        super().__init__()
        hidden, narrow = options.head_width, options.head_width // 8
        self.projection = nn.Sequential(
            nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, hidden), nn.GELU(), nn.Linear(hidden, narrow)
        )
        self.prototypes = nn.Linear(narrow, options.prototypes, bias=False) if options.loss == "dino" else None
        if options.loss == "byol":
            self.predictor = nn.Sequential(
                nn.Linear(narrow, hidden), nn.LayerNorm(hidden), nn.GELU(), nn.Linear(hidden, narrow)
            )

    def forward(self, features: torch.Tensor, is_teacher: bool = False) -> torch.Tensor:
        projected = self.projection(features)
        if self.prototypes:
            return linear(normalize(projected.float(), dim=-1), normalize(self.prototypes.weight)).float()
        return normalize((projected if is_teacher else self.predictor(projected)).float(), dim=-1)


def _views(pictures: np.ndarray, areas: tuple[float, float], side: int, raw: RawBatch) -> np.ndarray:
    area, aspect = areas[0] + (areas[1] - areas[0]) * raw.draws(1), _MOST_ASPECT ** (2 * raw.draws(1) - 1)
    shares = np.sqrt(np.hstack([area * aspect, area / aspect])).clip(max=1)
    windows = placed_windows(shares, raw.draws, flip=True).tolist()
    crops = [cropped(picture, window, side, side) for picture, window in zip(pictures, windows, strict=True)]
    return np.array(toned(crops, _TONE, raw.draws))
