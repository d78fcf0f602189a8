import random

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoModel, AutoProcessor, SiglipModel

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.models.locating import DEFAULT_REFERENCE, model_folder
from pairloom.curation.models.released import load_released
from pairloom.demo.scenes import LANGUAGES, Scene
from tests import drawing
from tests.curation.models.peers import scaled_images


def encoder(name, precision="float32"):
    return Encoder(load_released(model_folder(name)), Device("cpu"), precision)


def test_converted_weights_give_transformers_embeddings(reference):
    ours, texts = encoder(reference), [drawing.caption(seed) for seed in range(3)]
    pixels = ours.preprocessor.pixels([drawing.jpeg(seed) for seed in range(3)])
    with torch.no_grad():
        theirs = SiglipModel.from_pretrained(reference)(
            input_ids=torch.from_numpy(ours.preprocessor.tokens(texts)),
            pixel_values=scaled_images(torch.from_numpy(pixels)),
        )
    np.testing.assert_allclose(ours.images(pixels), theirs.image_embeds, atol=1e-5)
    np.testing.assert_allclose(ours.texts(texts), theirs.text_embeds, atol=1e-5)
    logits = ours.scale * ours.images(pixels) @ ours.texts(texts).T + ours.bias
    np.testing.assert_allclose(logits, theirs.logits_per_image, atol=1e-4)


def test_text_embedding_ignores_case_and_the_rest_of_the_batch(reference):
    ours = encoder(reference)
    alone = ours.texts(["Red Bicycle"])[0]
    np.testing.assert_allclose(ours.texts(["stone " * 200, "red bicycle"])[1], alone, atol=1e-6)
    assert ours.preprocessor.tokens(["stone " * 200])[0, -1] == 1


def test_released_siglip2_matches_transformers_in_every_precision():
    scenes = [Scene.random(random.Random(seed)) for seed in range(5)]
    images = [scene.draw().resize((300, 200), Image.Resampling.BICUBIC) for scene in scenes[:3]]
    texts = [scene.caption(lang) for scene, lang in zip(scenes, LANGUAGES, strict=True)]
    inputs = AutoProcessor.from_pretrained(DEFAULT_REFERENCE)(
        images=images, text=[text.lower() for text in texts], padding="max_length", max_length=64, return_tensors="pt"
    )
    with torch.no_grad():
        theirs = AutoModel.from_pretrained(DEFAULT_REFERENCE)(**inputs)
    for precision, cosine in {"float32": 0.9999, "auto": 0.995}.items():
        ours = encoder(DEFAULT_REFERENCE, precision)
        pixels = np.stack([ours.preprocessor.prepared(np.asarray(image)) for image in images])
        assert (ours.images(pixels) * theirs.image_embeds.numpy()).sum(1).min() > cosine
        assert (ours.texts(texts) * theirs.text_embeds.numpy()).sum(1).min() > cosine


def test_folder_without_a_model_says_what_is_missing(tmp_path):
    with pytest.raises(PairloomError, match=r"it has no config\.json"):
        model_folder(str(tmp_path))


def test_a_mistyped_run_and_a_dataset_are_refused_without_asking_the_hub(embedded):
    with pytest.raises(PairloomError, match="rn is no run or model folder"):
        model_folder("rn")
    with pytest.raises(PairloomError, match="is a dataset"):
        model_folder(embedded.url)
