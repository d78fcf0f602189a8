"""Settings, models and batches for runs that take a moment."""

from functools import cache

import numpy as np
import pyarrow as pa
import simplejpeg
import torch

from pairloom.curation.core.config import resolve
from pairloom.curation.models.devices import Device
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.distributed.parallel import gathered, whole
from pairloom.trainer.loop.inputs import InputMaker
from pairloom.trainer.loop.learner import Learner
from pairloom.trainer.model.initialization import untrained_model
from pairloom.trainer.model.state import State
from pairloom.trainer.model.student import ModelSpec

SMALL = {
    "steps": 20,
    "batch_size": 16,
    "checkpoint_every": 7,
    "device": "cpu",
    "precision": "float32",
    "augment": {"crop": 0.6, "flip": True, "tone": 0.3, "drop_patches": 0.6, "drop_tokens": 0.2},
    "model": {"width": 32, "heads": 2, "image_size": 32, "vision_depth": 1, "vocabulary": 300, "context_length": 12},
    "selection": {"refresh_every": 3, "ahead": 2, "chunks": 4, "gain": 1},
}
DECODER = {"decoder": {"weight": 1, "box_bins": 16, "phrase_length": 5}}
DENSE = {"self_distillation": {"weight": 0.5, "local_views": 2, "local_side": 0.5, "prototypes": 24, "head_width": 32}}
NAFLEX = {"resolution": {"naflex_lengths": (9, 20)}}
WORDS = ["red", "blue", "cat", "dog", "tree", "boat"]


def small(*layers, **changes):
    return resolve(TrainSettings, SMALL, *layers, changes)


@cache
def pairs_and_jpegs(step):
    """Sixteen pairs of noise, of several aspects, with none to two regions. Some come again in the next step."""
    rng = np.random.default_rng(step)
    rows = [
        {
            "sample": f"sample{10 * step + row}",
            "text": " ".join(rng.choice(WORDS, 1 + row)),
            "regions": [
                {"phrase": rng.choice(WORDS), "box": np.sort(rng.random((2, 2)), 0).ravel().tolist(), "score": 1.0}
                for _ in range(row % 3)
            ],
        }
        for row in range(16)
    ]
    images = (rng.integers(0, 256, (*rng.integers(32, 90, 2), 3), np.uint8) for _ in rows)
    return pa.Table.from_pylist(rows), [simplejpeg.encode_jpeg(image) for image in images]


def untrained(settings):
    """Disturbed, since biases of 0 and norms of 1 would hide a mistake in their use."""
    model = untrained_model(settings.model, iter([" ".join(WORDS)] * 2), seed=0)
    weights = {
        name: value + 0.05 * torch.randn_like(value) if value.is_floating_point() else value
        for name, value in model.weights.items()
    }
    return State(ModelSpec(model.architecture, model.preprocessor), weights).adapted(settings)


def learner_for(settings, state=None):
    return Learner(state or untrained(settings), settings, Device(settings.device))


def inputs_for(learner, settings, step=1, rank=0):
    (pairs, jpegs), size = pairs_and_jpegs(step), settings.batch_size // settings.workers
    make = InputMaker(settings, learner.student.spec, rank)
    return make(step, pairs.slice(rank * size, size), jpegs[rank * size :][:size])


def gradients(learner, inputs):
    """With the losses."""
    losses = learner.backward(inputs)
    found = {name: whole(value.grad) for name, value in learner.parameters.items() if value.grad is not None}
    learner.device.end_step()
    return gathered(losses | found)


def after_an_update(settings, rank=0):
    """The second step's gradients, and what a checkpoint between the steps held beside the weights."""
    first = learner_for(settings)
    first.update(inputs_for(first, settings, 1, rank), 1e-7)
    second = learner_for(settings, first.state())
    saved = second.state()
    return gradients(second, inputs_for(second, settings, 2, rank)) | saved.objectives | saved.optimizer


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-3)
