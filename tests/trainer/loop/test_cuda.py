"""A GPU gives what the CPU gives. `python -m benchmarks.accelerator` runs these too."""

import numpy as np
import pytest
import torch

from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.models.released import load_released
from tests.trainer.loop.test_devices import CASES
from tests.trainer.small import DECODER, DENSE, NAFLEX, gradients, inputs_for, learner_for, small

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
VARIANTS = CASES | {
    "sigmoid": [],
    "frozen image tower": [{"model.freeze": "image"}],
    "recomputed": [DECODER, DENSE, {"activation_checkpointing": True, "micro_batch": 7}],
    "decoder on naflex": [DECODER, NAFLEX],
    "compiled": [{"compile": True}],
    "shampoo": [{"optimizer.kind": "shampoo"}],
    "resnet": [{"model.backbone": "test_resnet"}],
    "distilled classifier": [{"distill.teacher": "CLASSIFIER", "distill.template": "{}"}],
}


def third_step(settings):
    """Its losses, and all of its gradients as one vector."""
    learner = learner_for(settings)
    for step in (1, 2):
        learner.update(inputs_for(learner, settings, step), 1e-4)
    found = gradients(learner, inputs_for(learner, settings, 3))
    losses = {name: found.pop(name).item() for name in list(found) if name.startswith("loss")}
    return losses, torch.cat([found[name].flatten() for name in sorted(found)]).double()


@pytest.mark.parametrize("variant", VARIANTS)
def test_training_gives_the_cpus_losses_and_gradients(reference, classifier, variant):
    settings = small(*VARIANTS[variant])
    teacher = {"REFERENCE": reference, "CLASSIFIER": classifier}.get(settings.distill.teacher)
    settings = settings.changed({"distill.teacher": teacher})
    losses, gradient = third_step(settings.changed({"compile": False}))
    for precision, tolerance in (("float32", 0.002), ("bfloat16", 0.1)):
        found_losses, found = third_step(settings.changed({"device": "cuda", "precision": precision}))
        assert found_losses == pytest.approx(losses, rel=tolerance), precision
        assert (found - gradient).norm() < 3 * tolerance * gradient.norm(), precision


@pytest.mark.parametrize(("precision", "least"), [("float32", 0.99999), ("auto", 0.999)])
def test_embeddings_are_the_cpus(reference, precision, least):
    model, pixels = load_released(reference), np.random.default_rng(0).integers(0, 256, (9, 32, 32, 3), np.uint8)
    exact, encoder = Encoder(model, Device("cpu"), "float32"), Encoder(model, Device("cuda"), precision)
    for embed in (lambda each: each.images(pixels), lambda each: each.texts(["a red box", "ein Hund"])):
        assert (embed(exact) * embed(encoder)).sum(1).min() > least
