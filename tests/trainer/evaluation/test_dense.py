import json
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

import pairloom
from pairloom.cli.main import main
from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.trainer.evaluation.dense import DenseProbe, patch_cells
from pairloom.trainer.evaluation.dense_data import dense_examples, dense_identity
from pairloom.trainer.evaluation.dense_targets import Depth, Normals, Segmentation
from pairloom.trainer.model.loading import load_model
from tests.curation.models.peers import as_naflex

COLOURS = np.array([[230, 20, 20], [20, 230, 20], [20, 20, 230]], np.uint8)
MILLIMETRES = np.array([1000, 1500, 2200], np.uint16)
NORMALS = np.array([[0, 0, 1], [0.6, 0, 0.8], [0, -0.6, 0.8]])


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """Four coloured quarters, whose colours tell their class, depth and normal. The maps are twice as large."""
    folder, rng = tmp_path_factory.mktemp("scenes"), np.random.default_rng(0)
    for name in ("images", "labels", "depth", "normals"):
        (folder / name).mkdir()
    for number in range(30):
        classes = np.kron(rng.integers(3, size=(2, 2)), np.ones((32, 64), np.uint8)).astype(np.uint8)
        Image.fromarray(COLOURS[classes[::2, ::2]]).save(folder / f"images/{number}.jpg")
        labels, depth, normals = 7 * classes, MILLIMETRES[classes], NORMALS[classes]
        labels[:3], depth[:3], normals[:3] = 255, 0, 0
        indexed = Image.fromarray(labels)
        indexed.putpalette(rng.integers(256, size=768).tolist())
        indexed.save(folder / f"labels/{number}.png")
        Image.fromarray(depth).save(folder / f"depth/{number}.png")
        np.save(folder / f"normals/{number}.npy", normals)
    return folder


def test_probes_recover_drawn_answers(scenes, reference, capsys):
    assert main(["eval", "segmentation", reference, str(scenes), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["miou"] > 0.9 and (scores["classes"], scores["images"]) == (3, 6)
    assert pairloom.evaluate_dense(reference, "depth", scenes)["relative_error"] < 0.1
    assert pairloom.evaluate_dense(reference, "normals", scenes, test=scenes)["mean_angle"] < 6


def test_a_naflex_model_is_probed_on_each_image_s_own_grid(scenes, reference):
    encoder = Encoder(as_naflex(load_model(reference), 36), Device("cpu"))
    assert DenseProbe("segmentation", scenes).scores(encoder)["miou"] > 0.9


def test_cells_lie_in_their_patches():
    patches = np.kron(np.arange(6).reshape(2, 3), np.ones((9, 5)))[..., None]
    assert (patch_cells(patches, 2, 3)[..., 0] == np.arange(6)[:, None]).all()


def test_scores_follow_their_formulas():
    segmentation, depth, normals = Segmentation(), Depth(), Normals()
    segmentation.add(np.array([[0], [0], [1], [5]]), np.array([[0], [1], [1], [1]]))
    chance = {"chance_miou": 3 / 8, "chance_pixel_accuracy": 3 / 4}
    assert segmentation.scores() == pytest.approx(
        {"miou": (1 / 2 + 1 / 3) / 2, "pixel_accuracy": 0.5, "classes": 2} | chance
    )
    depth.prepare(np.log([[[1.0], [9.0], [np.nan]]]))
    depth.add(np.log([[1.1], [4.0]]), np.log([[1.0], [2.0]]))
    chance = {"chance_rmse": 2, "chance_relative_error": 2, "chance_delta1": 0}
    assert depth.scores() == pytest.approx({"rmse": (4.01 / 2) ** 0.5, "relative_error": 0.55, "delta1": 0.5} | chance)
    normals.prepare(np.array([[[0, 1.0, 0]]]))
    normals.add(np.array([[0, 0, 3.0], [1, 0, 0]]), np.array([[0, 0, 1.0], [0, 0, 1]]))
    chance = {"chance_mean_angle": 90, "chance_within_11_degrees": 0}
    assert normals.scores() == pytest.approx({"mean_angle": 45, "within_11_degrees": 0.5} | chance)


def test_a_dense_set_is_known_by_its_images_and_maps(scenes, tmp_path):
    copy = shutil.copytree(scenes, tmp_path / "copy")
    assert dense_identity(dense_examples("depth", copy, None)) == dense_identity(dense_examples("depth", scenes, None))
    Image.fromarray(MILLIMETRES[None]).save(copy / "depth/3.png")
    assert dense_identity(dense_examples("depth", copy, None)) != dense_identity(dense_examples("depth", scenes, None))


@pytest.mark.filterwarnings("ignore:__array__ implementation")
def test_coco_masks_of_every_form_are_painted(tmp_path):
    Image.new("RGB", (8, 6)).save(tmp_path / "a.jpg")
    corner = np.zeros((6, 8), np.uint8, order="F")
    corner[5, 7] = 1
    shapes = [
        {"category_id": 9, "segmentation": [[2, 1, 4, 1, 4, 3, 2, 3]]},
        {"category_id": 0, "segmentation": [[1, 0, 6, 0, 6, 5, 1, 5], [1, 1, 2, 2]]},
        {"category_id": 9, "segmentation": {"counts": [0, 6, 42]}, "iscrowd": 1},
        {"category_id": 254, "segmentation": {"counts": coco_mask.encode(corner)["counts"].decode()}},
    ]
    image = {"id": 1, "file_name": "a.jpg", "width": 8, "height": 6}
    content = {"images": [image], "annotations": [shape | {"image_id": 1} for shape in shapes]}
    (tmp_path / "instances.json").write_text(json.dumps(content), encoding="utf-8-sig")
    expected = np.zeros((6, 8))
    expected[:5, 1:6], expected[1:3, 2:4], expected[:, 0], expected[5, 7] = 1, 10, np.nan, 255
    (example,) = dense_examples("segmentation", tmp_path, None)
    np.testing.assert_array_equal(Segmentation().read(example.target())[..., 0], expected)


@pytest.mark.parametrize(
    ("suffix", "stored", "message"),
    [
        (".png", COLOURS[None], "grey or palette"),
        (".png", np.array([[0, 255]], np.uint8), "--ignore -1"),
        (".npy", np.array([{}]), "allow_pickle"),
    ],
)
def test_labels_that_would_mislead_are_refused(scenes, reference, tmp_path, suffix, stored, message):
    (tmp_path / "masks").mkdir()
    for number in range(5):
        path = tmp_path / f"masks/{number}{suffix}"
        np.save(path, stored) if suffix == ".npy" else Image.fromarray(stored).save(path)
    with pytest.raises(pairloom.PairloomError, match=message):
        pairloom.evaluate_dense(reference, "segmentation", tmp_path, images=scenes / "images")
