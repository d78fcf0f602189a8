import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pairloom
from pairloom.curation.core.errors import UsageError
from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.models.released import load_released
from pairloom.curation.models.siglip import Siglip
from pairloom.trainer.config.distillation import DistillSettings
from pairloom.trainer.data.distillation_views import inception_windows, mixed
from pairloom.trainer.data.raw_batch import Draws
from pairloom.trainer.loop.inputs import InputMaker
from pairloom.trainer.loop.learner import Learner
from pairloom.trainer.loop.local import train_locally
from pairloom.trainer.model.initialization import initial_weights
from pairloom.trainer.model.state import State
from pairloom.trainer.model.teacher_spec import fitted_to_teacher, teacher_spec
from pairloom.trainer.objectives.distillation import distillation_loss
from tests import drawing
from tests.trainer.small import small
from tests.upkeep import in_this_process  # noqa: F401

TEXTS, JPEGS = [drawing.caption(seed) for seed in range(8)], [drawing.jpeg(seed) for seed in range(8)]
PLAIN = {"crop": 1, "flip": False, "tone": 0, "drop_patches": 0, "drop_tokens": 0}


def distilling(teacher, **changes):
    alone = {"contrastive.weight": 0, "selection.policy": "uniform", "batch_size": 8, "augment": PLAIN}
    return small(
        **alone | {"distill.teacher": teacher, "distill.teacher_size": 32, "model.context_length": 32} | changes
    )


def started(dataset, chosen):
    return State(*initial_weights(chosen, dataset)).adapted(chosen)


def inputs_of(state, chosen, rows=slice(None), rank=0):
    pairs = pa.table({"sample": list("abcdefgh")[rows], "text": TEXTS[rows]})
    return InputMaker(chosen, state.spec, rank)(1, pairs, JPEGS[rows])


def encoder_of(state):
    weights = {name: tensor.clone() for name, tensor in state.weights.items()}
    model = Siglip(state.spec.architecture, state.spec.preprocessor, weights)
    return Encoder(model, Device("cpu"), "float32")


def plain_kl(student, teacher, temperature):
    total = 0
    for ours, theirs in zip(torch.as_tensor(student), torch.as_tensor(teacher), strict=True):
        q, p = ((row / temperature).exp() / (row / temperature).exp().sum() for row in (ours, theirs))
        total = total + (p * (p / q).log()).sum()
    return temperature**2 * total / len(student)


@pytest.mark.parametrize("temperature", [1.0, 5.0])
def test_loss_and_gradient_match_the_formula(temperature):
    student, teacher = 3 * torch.randn(2, 4, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    ours, plain = (loss(student.requires_grad_(), teacher, temperature) for loss in (distillation_loss, plain_kl))
    torch.testing.assert_close((ours, torch.autograd.grad(ours, student)), (plain, torch.autograd.grad(plain, student)))


@pytest.mark.parametrize("form", ["similarities", "zero-shot", "classifier"])
def test_each_form_follows_its_teacher_whatever_the_micro_batch(embedded, reference, classifier, form):
    labels = {"similarities": [], "zero-shot": ["boat", "stone"], "classifier": ["Red_Bicycle", "boat"]}[form]
    teacher = classifier if form == "classifier" else reference
    chosen = distilling(teacher, **{"distill.labels": labels, "distill.teacher_size": 48})
    state = started(embedded, chosen)
    inputs, student = inputs_of(state, chosen), encoder_of(state)
    texts = [f"this is a photo of {label.replace('_', ' ')}." for label in labels] or TEXTS
    ours = student.scale * student.images(inputs["pixels"]) @ student.texts(texts).T
    if form == "classifier":
        model = timm.create_model(f"local-dir:{classifier}", pretrained=True).eval()
        scaled = (inputs["teacher_pixels"] / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
        theirs = model(torch.from_numpy(scaled).float().permute(0, 3, 1, 2))[:, [2, 0]].detach()
    else:
        model = Encoder(load_released(Path(reference)), Device("cpu"), "float32")
        theirs = model.scale * model.images(inputs["teacher_pixels"]) @ model.texts(texts).T
    plain = plain_kl(ours, theirs, 2) if labels else (plain_kl(ours, theirs, 2) + plain_kl(ours.T, theirs.T, 2)) / 2

    gradients = []
    for micro_batch in (None, 3):
        learner = Learner(
            started(embedded, chosen), chosen.model_copy(update={"micro_batch": micro_batch}), Device("cpu")
        )
        assert learner.backward(inputs)["loss"].item() == pytest.approx(plain.item(), rel=1e-3)
        gradients.append({name: each.grad for name, each in learner.parameters.items() if each.grad is not None})
        assert not learner.state().objectives
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_regimes_differ_in_what_the_teacher_sees(embedded, classifier):
    state, seen = started(embedded, distilling(classifier)), {}
    for regime in ("fixed", "independent", "consistent", "function_matching"):
        seen[regime] = inputs_of(state, distilling(classifier, **{"distill.regime": regime}))
    shared = [regime for regime, each in seen.items() if np.array_equal(each["pixels"], each["teacher_pixels"])]
    assert shared == ["consistent", "function_matching"]
    whole, crops = state.spec.preprocessor.pixels(JPEGS), seen["consistent"]["pixels"]
    np.testing.assert_array_equal(seen["fixed"]["teacher_pixels"], whole)
    assert not np.array_equal(seen["independent"]["teacher_pixels"], whole)
    np.testing.assert_array_equal(seen["fixed"]["pixels"], crops)
    assert not np.array_equal(seen["function_matching"]["pixels"], crops)


def test_views_do_not_depend_on_the_number_of_ranks(embedded, classifier):
    state = started(embedded, distilling(classifier))
    second_half = inputs_of(state, distilling(classifier, workers=2), slice(4, 8), rank=1)
    for name, whole in inputs_of(state, distilling(classifier)).items():
        np.testing.assert_array_equal(second_half[name], whole[4:])


def test_mixup_keeps_the_larger_share_of_a_rows_own_image():
    pictures = [np.full((1, 1, 3), level, np.uint8) for level in (0, 200, 50)]
    assert [each[0, 0, 0] for each in mixed(pictures, np.array([0.25, 0.9, 0.5]))] == [50, 180, 50]


@settings(deadline=None, derandomize=True, max_examples=20)
@given(st.floats(0.01, 1), st.integers(0, 1000))
def test_inception_crops_lie_in_the_image_with_the_stated_area_and_aspect(least, step):
    windows = inception_windows(least, True, Draws(small(), step, 0))
    wide, tall = np.abs(windows[:, 2:] - windows[:, :2]).T
    assert ((windows >= 0) & (windows <= 1 + 1e-6)).all()
    assert (wide * tall >= least - 1e-5).all()
    assert (np.maximum(wide / tall, tall / wide) <= 4 / 3 + 1e-5).all()


def test_pretrained_backbone_starts_from_its_weights_and_learns(embedded, classifier):
    chosen = distilling(classifier, **{"model.backbone": classifier})
    state = started(embedded, chosen)
    pretrained = timm.create_model(f"local-dir:{classifier}", pretrained=True)
    torch.testing.assert_close(state.weights["visual.trunk.layer1.0.conv1.weight"], pretrained.layer1[0].conv1.weight)
    inputs, learner = inputs_of(state, chosen), Learner(state, chosen, Device("cpu"))
    losses = [learner.update(inputs, 1e-3)["loss"] for _ in range(15)]
    assert losses[-1] < losses[0] / 3


@pytest.mark.parametrize("backbone", ["resnet10t", "mobilenetv3_small_050"])
def test_other_families_give_embeddings_of_the_models_width(embedded, classifier, backbone):
    state = started(embedded, distilling(classifier, **{"model.backbone": backbone}))
    assert encoder_of(state).jpegs(JPEGS[:2]).shape == (2, 32)


def test_distillation_combines_with_selection_and_naflex(embedded, reference, tmp_path):
    changes = {"steps": 4, "distill.teacher": reference, "resolution": {"naflex_lengths": [9, 20], "start": 0.5}}
    metrics = train_locally(embedded, str(tmp_path), small(**changes)).metrics().to_pydict()
    np.testing.assert_allclose(metrics["loss"], np.add(metrics["loss_contrastive"], metrics["loss_distillation"]), 1e-5)
    assert min(metrics["loss_distillation"]) > 0


def test_classes_whose_names_are_cut_off_are_refused(embedded, classifier):
    chosen = distilling(classifier, **{"model.context_length": 4})
    with pytest.raises(UsageError, match=r"reads 'this is a photo of boat\.' and .* alike"):
        Learner(started(embedded, chosen), chosen, Device("cpu"))


def test_imagenet_classes_are_found_by_any_of_their_names(classifier, tmp_path):
    folder = shutil.copytree(classifier, tmp_path / "teacher")
    config = json.loads((folder / "config.json").read_text()) | {"num_classes": 1000, "label_names": None}
    (folder / "config.json").write_text(json.dumps(config))

    def about(*labels):
        return teacher_spec(DistillSettings(teacher=str(folder), labels=labels))

    assert about().prompts[985] == "this is a photo of daisy."
    assert about("Daisy", "tinca tinca").outputs == (985, 0)
    for labels, message in {("daisy", "tulip"): "no classes named", ("tench", "tinca tinca"): "are one class"}.items():
        with pytest.raises(UsageError, match=message):
            about(*labels)


def test_images_without_a_text_are_distilled_and_the_student_classifies(classifier, tmp_path):
    source = drawing.write_table(tmp_path / "images.parquet", [{"image": jpeg} for jpeg in JPEGS])
    dataset = pairloom.curate(source, tmp_path / "dataset", settings={"dedup.near": False}, workers=1)
    chosen = fitted_to_teacher(distilling(classifier, steps=9, **{"optimizer.kind": "shampoo"}))
    run = train_locally(dataset, str(tmp_path / "run"), chosen)
    assert len(set(run.selections()["sample"].to_pylist())) == len(JPEGS)
    losses = run.metrics()["loss"].to_pylist()
    assert losses[-1] < losses[0]
    (tmp_path / "image.jpg").write_bytes(JPEGS[0])
    assert set(pairloom.classify(run.url, tmp_path / "image.jpg", ["boat", "stone"])) == {"boat", "stone"}
