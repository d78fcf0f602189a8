"""Checks and times the encoder and the training step of a B/16 on a GPU. Needs neither Beam, Ray nor a download.

    python -m benchmarks.accelerator

The weights are random: speed does not depend on them.
"""

import copy
import json
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from transformers import SiglipConfig, SiglipModel

from pairloom.curation.models.architecture import Architecture, Tower
from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.models.inputs import Preprocessor
from pairloom.curation.models.siglip import Siglip
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.loop.learner import Learner
from pairloom.trainer.model.state import State
from pairloom.trainer.model.student import ModelSpec

BASE = Tower(width=768, depth=12, heads=12, mlp_width=3072)
B16 = Architecture(vision=BASE, text=BASE, image_size=224, patch_size=16, vocabulary=256_000, context_length=64)
IMAGES, BATCH = 2048, 256


def per_second(count: int, work: Callable[[], object]) -> int:
    """The best of three, after one run to warm up."""
    seconds = []
    for _ in range(4):
        started = time.perf_counter()
        work()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return round(count / min(seconds[1:]))


def main() -> None:
    rng, gpu = np.random.default_rng(0), Device("cuda")
    pixels, tokens = rng.integers(0, 256, (IMAGES, 224, 224, 3), np.uint8), rng.integers(0, 256_000, (BATCH, 64))
    model = Siglip.untrained(
        B16, Preprocessor(image_size=224, resample=2, tokenizer_json=b"", pad_token="", context_length=64)
    )
    results: dict[str, object] = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}

    exact = Encoder(copy.deepcopy(model), Device("cpu"), "float32").images(pixels[:32])
    encoder = Encoder(copy.deepcopy(model), gpu)
    results["least_cosine_to_cpu_float32"] = float((encoder.images(pixels[:32]) * exact).sum(1).min())
    results["images_per_second"] = per_second(IMAGES, lambda: encoder.images(pixels))
    peer = SiglipModel(SiglipConfig()).cuda().eval()

    @torch.no_grad()
    def run_peer() -> None:
        for batch in torch.from_numpy(pixels).split(BATCH):
            peer.get_image_features(batch.cuda().permute(0, 3, 1, 2) / 127.5 - 1).pooler_output.cpu()

    results["transformers_float32_images_per_second"] = per_second(IMAGES, run_peer)

    def learner_on(device: Device, precision: str) -> Learner:
        state = State(ModelSpec(B16, model.preprocessor), copy.deepcopy(model.weights))
        return Learner(state, TrainSettings(precision=precision), device)

    few, batch = ({"pixels": pixels[:count], "tokens": tokens[:count]} for count in (16, BATCH))
    results["loss_cpu_float32"] = learner_on(Device("cpu"), "float32").update(few, 1e-5)["loss"]
    for precision in ("float32", "bfloat16"):
        learner = learner_on(gpu, precision)
        results[f"loss_cuda_{precision}"] = learner.update(few, 1e-5)["loss"]
        results[f"training_pairs_per_second_{precision}"] = per_second(BATCH, partial(learner.update, batch, 1e-5))
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
