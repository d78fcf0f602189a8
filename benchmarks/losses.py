"""What each loss adds to `siglip2-tiny`, and how the contrastive baselines train it. Batches are uniform.

    python -m benchmarks.losses [NAME...] [--steps N] [--seeds 0 1] [--photos DATASET VALIDATION] [--set KEY=VALUE]...

By default on drawn scenes with their true boxes. Every score is of scenes that were not trained on: how often the
decoder's box for a named shape has an IoU of 0.5; how often a scene's nearest caption, of all 252, names both of its
shapes rightly; and how often a linear probe on single patches tells a shape's kind. With `--photos`, the score is
R@10 on the validation source, as a mean over its languages and both directions.
"""

import argparse
import json
import random
import tempfile
import time
from functools import partial
from itertools import combinations, product

import numpy as np
import pyarrow as pa
import simplejpeg
import torch
from torchvision.ops import box_iou

import pairloom
from pairloom.curation.core.config import parse_assignments, resolve
from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.models.siglip import Siglip
from pairloom.demo.scenes import Scene
from pairloom.trainer.config.recipes import RECIPES
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.evaluation.retrieval import Retrieval
from pairloom.trainer.loop.inputs import InputMaker
from pairloom.trainer.loop.learner import Learner
from pairloom.trainer.loop.local import train_locally
from pairloom.trainer.loop.phases import phases_of
from pairloom.trainer.model.initialization import untrained_model
from pairloom.trainer.model.loading import load_model
from pairloom.trainer.model.locator import Locator
from pairloom.trainer.model.state import State
from pairloom.trainer.model.student import ModelSpec

SIDE, TRAINING_SCENES, TEST_SCENES = 64, 6000, 500
NO_DENSE, NO_DECODER = {"self_distillation.weight": 0}, {"decoder.weight": 0}
ONE_PHASE = {"resolution.image_size": None, "finetune.share": 0}
VARIANTS = {
    "siglip2-tiny": {},
    "sigmoid": ONE_PHASE | NO_DENSE | NO_DECODER,
    "decoder": ONE_PHASE | NO_DENSE,
    "local": ONE_PHASE | {"self_distillation.masked_weight": 0},
    "masked": ONE_PHASE,
    "byol": ONE_PHASE | {"self_distillation.loss": "byol"},
}
VARIANTS |= {
    "softmax": VARIANTS["sigmoid"] | {"contrastive.loss": "softmax"},
    "triplet": VARIANTS["sigmoid"] | {"contrastive.loss": "triplet"},
}
VARIANTS |= {
    name: VARIANTS["softmax"] | {"contrastive.negatives": name, "contrastive.queue": 512}
    for name in ("memory_bank", "momentum")
}


class Scenes:
    def __init__(self, count: int, seed: int) -> None:
        rng = random.Random(seed)
        self.scenes = [Scene.random(rng) for _ in range(count)]
        self.images = [np.asarray(scene.draw(SIDE)) for scene in self.scenes]
        self.jpegs = [simplejpeg.encode_jpeg(image, 95) for image in self.images]
        self.masks = np.array([_masks(*drawn) for drawn in zip(self.scenes, self.images, strict=True)])
        self.phrases = [[" ".join(shape.words(0)) for shape in scene.shapes] for scene in self.scenes]
        self.boxes = [[_box(mask) for mask in masks] for masks in self.masks]

    def pairs(self) -> pa.Table:
        regions = [
            [{"phrase": phrase, "box": box} for phrase, box in zip(*each, strict=True)]
            for each in zip(self.phrases, self.boxes, strict=True)
        ]
        texts = [scene.caption("en") for scene in self.scenes]
        return pa.table({"sample": list(map(str, range(len(texts)))), "text": texts, "regions": regions})


def _masks(scene: Scene, image: np.ndarray) -> list[np.ndarray]:
    return [np.abs(image - np.int16(shape.colour)).sum(2) < 12 for shape in scene.shapes]


def _box(mask: np.ndarray) -> list[float]:
    rows, columns = np.nonzero(mask)
    return [side / SIDE for side in (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)]


def trained(settings: TrainSettings, scenes: Scenes) -> State:
    pairs, rng = scenes.pairs(), np.random.default_rng(settings.seed)
    model = untrained_model(settings.model, iter(pairs["text"].to_pylist()), settings.seed)
    state = State(ModelSpec(model.architecture, model.preprocessor), model.weights)
    for phase in phases_of(settings):
        learner = Learner(state.adapted(phase.settings), phase.settings, Device(settings.device))
        make_inputs = InputMaker(phase.settings, learner.student.spec, rank=0)
        for step in range(1, phase.settings.steps + 1):
            rows = rng.choice(len(pairs), settings.batch_size, replace=False)
            learner.update(make_inputs(step, pairs.take(rows), [scenes.jpegs[row] for row in rows]), phase.rate(step))
        state = learner.state()
    return state


def located_share(locator: Locator, scenes: Scenes) -> float:
    found = locator.locate([image for image in scenes.images for _ in range(2)], np.ravel(scenes.phrases).tolist())
    return (
        (box_iou(torch.from_numpy(found), torch.tensor(scenes.boxes).flatten(0, 1)).diag() >= 0.5).float().mean().item()
    )


def captioned_share(encoder: Encoder, scenes: Scenes) -> float:
    names = sorted(set(np.ravel(scenes.phrases).tolist()))
    choices = [pair for pair in combinations(names, 2) if pair[0].split()[0] != pair[1].split()[0]]
    texts = [f"a {first} and a {second}".replace("a orange", "an orange") for first, second in choices]
    nearest = (encoder.jpegs(scenes.jpegs) @ encoder.texts(texts).T).argmax(1)
    return float(np.mean([set(choices[n]) == set(true) for n, true in zip(nearest, scenes.phrases, strict=True)]))


def probed_share(encoder: Encoder, scenes: Scenes) -> float:
    """On the patches that a shape mostly covers: fitted on half of the scenes, and scored on the others."""
    patches = encoder.patches(encoder.preprocessor.pixels(scenes.jpegs))[0]
    covered = torch.nn.functional.adaptive_avg_pool2d(torch.from_numpy(scenes.masks).float(), encoder.architecture.grid)
    scene, shape, patch = (covered.flatten(2) > 0.5).numpy().nonzero()
    corners = np.array([[each.corners for each in drawn.shapes] for drawn in scenes.scenes])
    features, labels = (
        np.insert(patches[scene, patch], 0, 1, 1),
        np.unique(corners[scene, shape], return_inverse=True)[1],
    )
    fitted = scene % 2 == 0
    weights = np.linalg.lstsq(features[fitted], np.eye(3)[labels[fitted]], rcond=1e-4)[0]
    return float(((features[~fitted] @ weights).argmax(1) == labels[~fitted]).mean())


def scene_scores(settings: TrainSettings, training: Scenes, test: Scenes) -> dict[str, float]:
    state, scores = trained(settings, training), {}
    if locator := Locator.of_state(state, settings.decoder, "cpu"):
        scores["located"] = located_share(locator, test)
    model = Siglip(state.spec.architecture, state.spec.preprocessor, state.weights)
    encoder = Encoder(model, Device("cpu"), "float32")
    return scores | {"captioned": captioned_share(encoder, test), "probed": probed_share(encoder, test)}


def photo_scores(settings: TrainSettings, dataset: str, validation: Retrieval) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        run = train_locally(pairloom.open_dataset(dataset), folder, settings)
        scores = validation.scores(Encoder(load_model(run.url), Device("cpu")))
    return {"r10": (scores["image_to_text_r10"] + scores["text_to_image_r10"]) / 2}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(VARIANTS))
    parser.add_argument("--steps", type=int, default=RECIPES["siglip2-tiny"]["steps"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--photos", nargs=2, metavar=("DATASET", "VALIDATION"))
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    if arguments.photos:
        measure = partial(photo_scores, dataset=arguments.photos[0], validation=Retrieval(arguments.photos[1]))
    else:
        measure = partial(scene_scores, training=Scenes(TRAINING_SCENES, seed=0), test=Scenes(TEST_SCENES, seed=1))
    for name, seed in product(arguments.names, arguments.seeds):
        changes = VARIANTS[name] | {"steps": arguments.steps, "seed": seed, "selection.policy": "uniform"}
        settings = resolve(TrainSettings, RECIPES["siglip2-tiny"], changes, parse_assignments(arguments.set))
        started = time.process_time()
        scores = measure(settings) | {"cpu_seconds": time.process_time() - started}
        print(name, seed, json.dumps({key: round(value, 3) for key, value in scores.items()}), flush=True)


if __name__ == "__main__":
    main()
