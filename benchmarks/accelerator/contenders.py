"""What is timed. Both sides get the same weights, and uint8 pixels in pinned memory, and mix in bfloat16."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from pairloom.curation.models.architecture import Tower
from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.models.inputs import Preprocessor
from pairloom.curation.models.siglip import Siglip
from pairloom.curation.models.sizes import SIZES
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.export.formats import open_clip_config
from pairloom.trainer.loop.learner import Learner
from pairloom.trainer.model.state import State
from pairloom.trainer.model.student import ModelSpec

TOY = Tower(width=64, depth=2, heads=2, mlp_width=256)
RATE = 1e-5
Figures = dict[str, float]


class Work:
    def __init__(self, device: str, small: bool) -> None:
        shape = replace(SIZES["B/16"], image_size=224)
        shape = replace(shape, vision=TOY, text=TOY, vocabulary=1000) if small else shape
        self.device, self.batch, rng = Device(device), 8 if small else 512, np.random.default_rng(0)
        pixels = torch.from_numpy(rng.integers(0, 256, (4 * self.batch, 224, 224, 3), np.uint8))
        self.pixels = pixels.pin_memory() if device == "cuda" else pixels
        self.tokens = torch.from_numpy(rng.integers(0, shape.vocabulary, (self.batch, 64)))
        torch.manual_seed(0)
        preprocessor = Preprocessor(image_size=224, resample=2, tokenizer_json=b"", pad_token="", context_length=64)
        self.model = Siglip.untrained(shape, preprocessor)

    def timed(self, count: int, work: Callable[[], object]) -> Figures:
        """Ten calls, after three to warm up, of which the first compiles."""
        marks = [time.perf_counter()]
        for calls in (1, 2, 10):
            for _ in range(calls):
                work()
            torch.get_device_module(self.device.torch).synchronize()
            marks.append(time.perf_counter())
        peak = torch.cuda.max_memory_allocated() if self.device.kind == "cuda" else 0
        figures = {"per_second": 10 * count / (marks[3] - marks[2]), "first_call_s": marks[1] - marks[0]}
        return {name: round(value, 1) for name, value in (figures | {"peak_gb": peak / 1e9}).items()}

    def peer(self) -> Any:
        from open_clip.model import CustomTextCLIP

        model = CustomTextCLIP(**open_clip_config(self.model.architecture))
        model.load_state_dict(self.model.weights)
        return model.to(self.device.torch)

    def scaled(self, pixels: torch.Tensor) -> torch.Tensor:
        return pixels.to(self.device.torch, non_blocking=True).permute(0, 3, 1, 2) / 127.5 - 1

    def least_cosine(self, embeddings: np.ndarray) -> Figures:
        exact = Encoder(self.model, Device("cpu"), "float32").images(self.pixels[:16].numpy())
        return {"least_cosine_to_the_cpu": round(float((exact * embeddings[:16]).sum(1).min()), 5)}


def embed(work: Work) -> Figures:
    images = partial(Encoder(work.model, work.device, "bfloat16").images, work.pixels.numpy())
    return work.timed(len(work.pixels), images) | work.least_cosine(images())


def peer_embeds(work: Work, compiled: bool) -> Figures:
    """With all weights in bfloat16, which is quicker than autocast."""
    tower = work.peer().visual.eval().bfloat16()
    tower = torch.compile(tower) if compiled else tower

    @torch.no_grad()
    def images() -> np.ndarray:
        found = torch.cat([tower(work.scaled(batch).bfloat16()) for batch in work.pixels.split(work.batch)])
        return torch.nn.functional.normalize(found.float()).cpu().numpy()

    return work.timed(len(work.pixels), images) | work.least_cosine(images())


def train(work: Work, **changes: object) -> Figures:
    settings = TrainSettings().changed({"precision": "bfloat16", "batch_size": work.batch}, changes)
    state = State(ModelSpec(work.model.architecture, work.model.preprocessor), work.model.weights)
    learner, losses = Learner(state, settings, work.device), []
    inputs = {"pixels": work.pixels[: work.batch].numpy(), "tokens": work.tokens.numpy()}
    figures = work.timed(work.batch, lambda: losses.append(learner.update(inputs, RATE)["loss"]))
    return figures | {"first_loss": round(losses[0], 3), "last_loss": round(losses[-1], 3)}


def peer_trains(work: Work, compiled: bool) -> Figures:
    """The step of open_clip_train, with fused AdamW. It does not wait for its loss."""
    from open_clip.loss import SigLipLoss

    torch.set_float32_matmul_precision("high")
    model, loss_of, losses = work.peer(), SigLipLoss(), []
    optimizer = torch.optim.AdamW(model.parameters(), RATE, (0.9, 0.95), fused=True)
    forward = torch.compile(model) if compiled else model

    def update() -> None:
        with work.device.autocast("bfloat16"):
            loss = loss_of(*forward(work.scaled(work.pixels[: work.batch]), work.tokens.to(work.device.torch)))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())

    figures = work.timed(work.batch, update)
    return figures | {"first_loss": round(losses[0].item(), 3), "last_loss": round(losses[-1].item(), 3)}


CONTENDERS: dict[str, Callable[[Work], Figures]] = {
    "embed": embed,
    "open_clip-embeds": partial(peer_embeds, compiled=False),
    "open_clip-embeds-compiled": partial(peer_embeds, compiled=True),
    "train": partial(train, compile=False),
    "train-compiled": partial(train, compile=True),
    "open_clip-trains": partial(peer_trains, compiled=False),
    "open_clip-trains-compiled": partial(peer_trains, compiled=True),
}
