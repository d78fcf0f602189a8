"""A GPU's model server gives what the CPU gives. Needs neither Beam, Ray nor a download."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from benchmarks.random_reference import save_random_reference
from pairloom.curation.filters.content import Classifier
from pairloom.curation.models.embedders import ImageEmbedder, TextEmbedder
from pairloom.curation.models.serving.client import outputs
from pairloom.curation.regions.served import BoxFinder, PhraseEmbedder, candidates_in
from tests import drawing
from tests.detectors import save_detector

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DEVICE = "cuda"
JPEGS = [drawing.jpeg(seed, (40 + seed % 7 * 9, 72)) for seed in range(300)]
TEXTS = [drawing.caption(seed).encode() for seed in range(300)]


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    return save_random_reference(tmp_path_factory.mktemp("siglip"), drawing.WORDS, depth=2)


def on_cpu(model, items):
    return model.load("cpu").run(model.prepare(items))


@pytest.mark.parametrize(("precision", "least"), [("float32", 0.99999), ("auto", 0.999)])
@pytest.mark.parametrize(("kind", "items"), [(ImageEmbedder, JPEGS), (TextEmbedder, TEXTS)], ids=["images", "texts"])
def test_served_embeddings_are_the_cpus(siglip, kind, items, precision, least):
    found = outputs(kind(siglip, "", precision), DEVICE, items)["vectors"][::10]
    cosines = found @ on_cpu(kind(siglip, "", "float32"), items[::10])["vectors"].T
    assert cosines.diagonal().min() > least
    assert cosines.argmax(1).tolist() == list(range(len(found)))


def test_an_embedding_does_not_depend_on_what_other_workers_send(siglip):
    model = ImageEmbedder(siglip, "", "auto")
    alone = outputs(model, DEVICE, JPEGS)["vectors"]
    orders = [np.random.default_rng(seed).permutation(len(JPEGS))[: 50 * seed + 1] for seed in range(6)]
    with ThreadPoolExecutor(len(orders)) as pool:
        found = pool.map(lambda order: outputs(model, DEVICE, [JPEGS[row] for row in order]), orders)
    for order, arrays in zip(orders, found, strict=True):
        np.testing.assert_array_equal(arrays["vectors"], alone[order])


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 0.005), ("auto", 0.03)])
@pytest.mark.parametrize("kind", ["OwlViT", "Owlv2"])
def test_the_batched_detector_finds_the_cpus_boxes(tmp_path, kind, precision, tolerance):
    folder, phrases = str(save_detector(tmp_path, kind)), [b"dog", b"small wooden boat"]
    vectors = outputs(PhraseEmbedder(folder, "", precision), DEVICE, phrases)["vectors"]
    exact_vectors = on_cpu(PhraseEmbedder(folder, "", "float32"), phrases)["vectors"]
    batched = candidates_in(outputs(BoxFinder(folder, "", precision), DEVICE, JPEGS[:40]))
    for jpeg, found in zip(JPEGS[:40], batched, strict=True):
        [exact] = candidates_in(on_cpu(BoxFinder(folder, "", "float32"), [jpeg]))
        distances = np.abs(found.boxes[:, None] - exact.boxes).max(2)
        near, same = distances.min(1) < tolerance, distances.argmin(1)
        # A box that is half on OWLv2's padding may fall either way.
        assert near.sum() >= max(len(found.boxes), len(exact.boxes)) - 2 > 0
        assert np.abs(found.scores(vectors) - exact.scores(exact_vectors)[same])[near].max() < tolerance


def test_a_classifier_gives_the_cpus_probabilities(tmp_path):
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor

    torch.manual_seed(0)
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    config = ViTConfig(image_size=32, initializer_range=0.3, id2label={0: "fine", 1: "bad"}, **shape)
    for part in (ViTForImageClassification(config), ViTImageProcessor(size={"height": 32, "width": 32})):
        part.save_pretrained(tmp_path)
    model = Classifier(str(tmp_path), "", ("bad",))
    exact = on_cpu(model, JPEGS)["probability"]
    assert exact.std() > 0.02
    np.testing.assert_allclose(outputs(model, DEVICE, JPEGS)["probability"], exact, atol=0.005)
