"""The student on its device, and one update of it."""

import torch
import torch.distributed as dist
from torch.nn.functional import normalize

from pairloom.curation.errors import UsageError
from pairloom.curation.models.devices import Device
from pairloom.curation.models.siglip import Siglip, scaled_images
from pairloom.trainer.augmentation import Inputs, KeptPatches
from pairloom.trainer.losses import sigmoid_loss
from pairloom.trainer.optimizer import build_optimizer, learning_rate
from pairloom.trainer.settings import TrainSettings

Tensors = dict[str, torch.Tensor]


class Learner:
    def __init__(self, model: Siglip, settings: TrainSettings, device: Device) -> None:
        for name, size in (("batch_size", settings.batch_size), ("micro_batch", settings.micro_batch or 0)):
            if size % device.batch_multiple:
                raise UsageError(f"{name}={size} cannot be split over {device.batch_multiple} XLA devices")
        self.device, self._settings = device, settings
        self._patches = model.architecture.patches
        self.towers = model.towers.to(device.torch).train().requires_grad_()
        self._kept_patches = self.towers.visual.trunk.patch_drop = KeptPatches()
        self._optimizer = build_optimizer(self.towers, settings.optimizer, device)
        automatic = "bfloat16" if device.gains_from_bfloat16 else "float32"
        self._precision = automatic if settings.precision == "auto" else settings.precision

    def update(self, step: int, inputs: Inputs) -> dict[str, float]:
        rate = learning_rate(step, self._settings.steps, self._settings.optimizer)
        on_device = self.device.scalar(rate)
        for group in self._optimizer.param_groups:
            group["lr"] = on_device
        self._optimizer.zero_grad()
        loss = self.backward(inputs)
        norm = torch.nn.utils.clip_grad_norm_(self.towers.parameters(), self._settings.optimizer.clip_norm)
        self._optimizer.step()
        measures = torch.stack([loss, norm, self.towers.logit_scale.exp(), self.towers.logit_bias]).detach()
        self.device.end_step()
        named = zip(("loss", "gradient_norm", "temperature", "bias"), measures.cpu().tolist(), strict=True)
        return dict(named, learning_rate=rate, compilations=self.device.compilations())

    def backward(self, inputs: Inputs) -> torch.Tensor:
        """Leaves the gradient of the whole batch, over all ranks, on the towers. Returns its loss."""
        size = self._settings.micro_batch or len(inputs.pixels)
        pieces = [inputs.rows(start, start + size) for start in range(0, len(inputs.pixels), size)]
        if len(pieces) == 1:
            loss = self._backward_from(self._embed(inputs))
        else:
            # Every pair is a negative of every other, so the loss needs all embeddings before any activations.
            with torch.no_grad():
                embeddings = torch.cat([self._embed(piece) for piece in pieces])
            loss = self._backward_from(embeddings.requires_grad_())
            assert embeddings.grad is not None
            for piece, gradient in zip(pieces, embeddings.grad.split(size), strict=True):
                self._embed(piece).backward(gradient)
        if dist.is_initialized():
            _average_over_ranks([loss, *(value.grad for value in self.towers.parameters())])
        return loss

    def _embed(self, inputs: Inputs) -> torch.Tensor:
        """Shape (pairs, 2, width): the image's and the text's unit embedding."""
        images, texts = (self.device.put_batch(torch.from_numpy(array)) for array in inputs[:2])
        if inputs.patches is not None:
            self._kept_patches.kept = self.device.put_batch(torch.from_numpy(inputs.patches))
        with self.device.autocast(self._precision), self.device.training_attention(self._patches):
            sides = self.towers.encode_image(scaled_images(images)), self.towers.encode_text(texts)
        return normalize(torch.stack([side.float() for side in sides], 1), dim=-1)

    def _backward_from(self, embeddings: torch.Tensor) -> torch.Tensor:
        loss = sigmoid_loss(embeddings[:, 0], embeddings[:, 1], self.towers.logit_scale, self.towers.logit_bias)
        loss.backward()
        return loss.detach()

    def weights(self) -> Tensors:
        return {name: value.cpu().contiguous() for name, value in self.towers.state_dict().items()}

    def optimizer_state(self) -> Tensors:
        return {
            f"{name}/{part}": value.cpu().contiguous()
            for name, parameter in self.towers.named_parameters()
            for part, value in self._optimizer.state[parameter].items()
        }

    def load_optimizer_state(self, tensors: Tensors) -> None:
        saved = self._optimizer.state_dict()
        for group in saved["param_groups"]:
            for index, name in zip(group["params"], group["param_names"], strict=True):
                saved["state"][index] = {part: tensors[f"{name}/{part}"] for part in ("step", "exp_avg", "exp_avg_sq")}
        self._optimizer.load_state_dict(saved)


def _average_over_ranks(tensors: list[torch.Tensor]) -> None:
    flat = torch.nn.utils.parameters_to_vector(tensor.contiguous() for tensor in tensors)
    dist.all_reduce(flat)
    for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(total.view_as(tensor) / dist.get_world_size())
