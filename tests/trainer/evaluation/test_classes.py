import numpy as np
import pytest
from PIL import Image

import pairloom
from pairloom.trainer.evaluation.features import load_encoder
from pairloom.trainer.evaluation.prompts import chosen_templates, class_labels, embed_labels


def write_classes(folder, seed, names=("red", "green", "blue")):
    rng = np.random.default_rng(seed)
    for channel, name in enumerate(names):
        (folder / name).mkdir(parents=True)
        for number in range(10):
            pixels = rng.integers(100, size=(32, 32, 3)) + 150 * np.eye(3)[channel]
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number}.png")
    return folder


def test_a_linear_probe_is_scored_on_images_that_it_has_not_seen(tmp_path, reference):
    train = write_classes(tmp_path / "train", 0)
    chance = {"chance_top1": 1 / 3, "chance_top5": 1}
    assert pairloom.evaluate_linear(reference, train) == {"top1": 1, "top5": 1, "images": 6, "classes": 3} | chance
    swapped = write_classes(tmp_path / "swapped", 1, ("green", "red"))
    assert pairloom.evaluate_linear(reference, train, test=swapped)["top1"] == 0
    with pytest.raises(pairloom.PairloomError, match="has the class blue"):
        pairloom.evaluate_linear(reference, swapped, test=train)


def test_prompts_and_labels_are_read_as_people_save_them(tmp_path):
    (tmp_path / "prompts.txt").write_bytes("{}の写真\r\n\r\n# a note\r\nuna foto, {}\r\n".encode("utf-8-sig"))
    assert chosen_templates([f"@{tmp_path}/prompts.txt", "@{}"], None) == ["{}の写真", "una foto, {}", "@{}"]
    assert chosen_templates(None, "ja-JP") == chosen_templates(None, "Japanese") != chosen_templates(None, None)
    (tmp_path / "labels.csv").write_bytes(
        'folder,label\r\nn01,"tench, a fish"\r\nn02\tひまわり\r\n'.encode("utf-8-sig")
    )
    assert class_labels(["n01", "n02"], tmp_path / "labels.csv") == ["tench, a fish", "ひまわり"]
    with pytest.raises(pairloom.UsageError, match="folder n03"):
        class_labels(["n03"], tmp_path / "labels.csv")
    with pytest.raises(pairloom.UsageError, match="give a --template"):
        chosen_templates(None, "sw")


def test_an_ensemble_is_the_mean_of_its_prompts(reference):
    encoder = load_encoder(reference, "cpu", "float32")
    mean = encoder.texts(["red boat", "boat stone"]).mean(0)
    found = embed_labels(encoder, ["horse", "boat"], ["red {}", "{} stone"])[1]
    np.testing.assert_allclose(found, mean / np.linalg.norm(mean), atol=1e-6)
