"""Matching images and texts are drawn together, and all others pushed apart.

N: this rank's pairs. K: the keys that each is compared with, from all ranks and the queue.
"""

import zlib

import numpy as np
import torch
from torch.nn.functional import normalize, softplus

from pairloom.curation.models.devices import Device
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.data.raw_batch import Inputs, RawBatch
from pairloom.trainer.distributed.ranks import all_rows, first_row
from pairloom.trainer.model.student import ModelSpec, Student, Tensors
from pairloom.trainer.objectives.base import Objective, follow, frozen_copy
from pairloom.trainer.objectives.blockwise import sigmoid_loss

_SIDES = ("image", "text")
_EMPTY = -1


class Contrastive(Objective):
    def __init__(self, student: Student, settings: TrainSettings, device: Device) -> None:
        super().__init__(student, settings, device)
        self._options, self.weights = settings.contrastive, {"contrastive": settings.contrastive.weight}
        width = student.spec.architecture.vision.width
        self.average = frozen_copy(student.network) if self._options.negatives == "momentum" else None
        self._arrivals: Tensors = {}
        if self._options.negatives != "batch":
            for side in _SIDES:
                self.register_buffer(f"queued_{side}", torch.zeros(self._options.queue, width))
            self.register_buffer("queued_sample", torch.full((self._options.queue,), _EMPTY, dtype=torch.int32))

    @classmethod
    def is_on(cls, settings: TrainSettings) -> bool:
        return settings.contrastive.weight > 0

    @classmethod
    def inputs(cls, raw: RawBatch, spec: ModelSpec, made: Inputs) -> Inputs:
        if raw.settings.contrastive.negatives == "batch":
            return {}
        keys = raw.pairs["sample"].to_pylist()
        return {"sample": np.array([zlib.crc32(key.encode()) >> 1 for key in keys], np.int32)}

    def targets(self, inputs: Tensors) -> Tensors:
        targets = {} if self._options.negatives == "batch" else {"sample": inputs["sample"]}
        if self.average:
            averaged = self.average(inputs)
            targets |= {f"averaged_{side}": averaged[side] for side in _SIDES}
        return targets

    def batch_losses(self, outputs: Tensors) -> Tensors:
        if (self._options.loss, self._options.negatives) == ("sigmoid", "batch"):
            model = self.student.model
            return {"contrastive": sigmoid_loss(outputs["image"], outputs["text"], model.logit_scale, model.logit_bias)}
        keys = {side: all_rows(outputs[f"averaged_{side}" if self.average else side]) for side in _SIDES}
        count = len(outputs["image"])
        usable_NK = torch.ones(count, len(keys["image"]), dtype=torch.bool, device=self.device.torch)
        if self._options.negatives != "batch":
            self._arrivals["sample"] = all_rows(outputs["sample"])
            keys = {side: self._with_queue(side, keys[side]) for side in _SIDES}
            # A small dataset comes round again while its pairs are still queued, and none is its own negative.
            queued = self.get_buffer("queued_sample")
            usable_NK = torch.cat([usable_NK, (queued != _EMPTY) & (queued != outputs["sample"][:, None])], 1)
        places_K = torch.arange(usable_NK.shape[1], device=self.device.torch)
        matching_NK = places_K[:count, None] + first_row(outputs["image"]) == places_K
        directions = (outputs["image"] @ keys["text"].T, outputs["text"] @ keys["image"].T)
        return {"contrastive": torch.cat([self._losses(each, matching_NK, usable_NK) for each in directions]).mean()}

    def _with_queue(self, side: str, keys: torch.Tensor) -> torch.Tensor:
        queued, arriving = self.get_buffer(f"queued_{side}"), keys
        if not self.average:
            # The student's old keys take on its new ones' mean and spread, or it would learn only to flee from them.
            mean, spread = keys.mean(0), (keys.var(0, correction=0) + 1e-8).sqrt()
            queued, arriving = normalize(queued * spread + mean), (keys - mean) / spread
        self._arrivals[side] = arriving.detach()
        return torch.cat([keys, queued])

    def _losses(self, cosines_NK: torch.Tensor, matching_NK: torch.Tensor, usable_NK: torch.Tensor) -> torch.Tensor:
        model, positive_N = self.student.model, (cosines_NK * matching_NK).sum(1)
        if self._options.loss == "triplet":
            # Every negative counts: from one mined for each pair, a young model learns next to nothing.
            hinges_NK = (cosines_NK - positive_N[:, None] + self._options.margin).relu()
            return (hinges_NK * (usable_NK & ~matching_NK)).sum(1)
        logits_NK = (cosines_NK * model.logit_scale.exp()).masked_fill(~usable_NK, -1e4)
        if self._options.loss == "softmax":
            return logits_NK.logsumexp(1) - positive_N * model.logit_scale.exp()
        return softplus(torch.where(matching_NK, -1, 1) * (logits_NK + model.logit_bias)).sum(1)

    def after_update(self) -> None:
        for name, rows in self._arrivals.items():
            queue = self.get_buffer(f"queued_{name}")
            queue.copy_(torch.cat([rows, queue])[: len(queue)])
        if self.average:
            follow(self.average, self.student.network, self._options.momentum)

    def measures(self) -> Tensors:
        return {"temperature": self.student.model.logit_scale.exp(), "bias": self.student.model.logit_bias}
