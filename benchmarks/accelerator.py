"""Checks and times the encoder and the training step of a B/16 on a GPU. Needs neither Beam, Ray nor a download.

    python -m benchmarks.accelerator [--device cpu --small]

The weights are random: speed does not depend on them. `--small` takes a toy model, to try this program without a GPU.
"""

import argparse
import copy
import json
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from transformers import SiglipVisionConfig, SiglipVisionModel

from pairloom.curation.models.architecture import Architecture, Tower
from pairloom.curation.models.configs import TOWER_KEYS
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
TOY = Tower(width=64, depth=2, heads=2, mlp_width=256)


def per_second(count: int, work: Callable[[], object]) -> int:
    """The best of three, after one run to warm up. The work ends by reading its result, and so waits for the GPU."""
    seconds = []
    for _ in range(4):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return round(count / min(seconds[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--small", action="store_true")
    arguments = parser.parse_args()
    shape = replace(B16, vision=TOY, text=TOY, vocabulary=1000) if arguments.small else B16
    count, size = (32, 16) if arguments.small else (2048, 256)
    rng, device = np.random.default_rng(0), Device(arguments.device)
    pixels, tokens = rng.integers(0, 256, (count, 224, 224, 3), np.uint8), rng.integers(0, shape.vocabulary, (size, 64))
    model = Siglip.untrained(
        shape, Preprocessor(image_size=224, resample=2, tokenizer_json=b"", pad_token="", context_length=64)
    )
    name = torch.cuda.get_device_name() if device.kind == "cuda" else "cpu"
    results: dict[str, object] = {"device": name, "torch": torch.__version__}

    exact, encoder = Encoder(model, Device("cpu"), "float32").images(pixels[:32]), Encoder(model, device)
    results["least_cosine_to_cpu_float32"] = float((encoder.images(pixels[:32]) * exact).sum(1).min())
    results["images_per_second"] = per_second(count, lambda: encoder.images(pixels))
    config = SiglipVisionConfig(**{theirs: getattr(shape.vision, ours) for ours, theirs in TOWER_KEYS.items()})
    peer = SiglipVisionModel(config).to(device.torch).eval()

    @torch.no_grad()
    def run_peer() -> None:
        for batch in torch.from_numpy(pixels).split(size):
            peer((batch.to(device.torch).permute(0, 3, 1, 2) / 127.5 - 1).to(peer.dtype)).pooler_output.cpu()

    def learner_on(device: Device, precision: str) -> Learner:
        state = State(ModelSpec(shape, model.preprocessor), copy.deepcopy(model.weights))
        return Learner(state, TrainSettings(precision=precision), device)

    few, batch = ({"pixels": pixels[:rows], "tokens": tokens[:rows]} for rows in (16, size))
    results["loss_on_the_cpu"] = learner_on(Device("cpu"), "float32").update(few, 1e-5)["loss"]
    for precision in ("float32", "bfloat16"):
        peer.to(getattr(torch, precision))
        results[f"transformers_images_per_second_{precision}"] = per_second(count, run_peer)
        learner = learner_on(device, precision)
        results[f"loss_{precision}"] = learner.update(few, 1e-5)["loss"]
        results[f"training_pairs_per_second_{precision}"] = per_second(size, partial(learner.update, batch, 1e-5))
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
