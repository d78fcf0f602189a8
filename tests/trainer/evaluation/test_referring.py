import json

import numpy as np
import pytest

import pairloom
from pairloom.trainer.evaluation.referring import Referring
from tests import drawing


class LeftHalf:
    def prepared(self, rgb):
        return rgb

    def locate_prepared(self, images, phrases):
        return np.tile([0, 0, 0.5, 1], (len(phrases), 1))


def expressions(folder, boxes):
    (folder / "a.jpg").write_bytes(drawing.jpeg(0, (200, 100)))
    lines = (json.dumps({"image": "a.jpg", "phrase": phrase, "box": list(box)}) for phrase, box in boxes)
    (folder / "phrases.jsonl").write_text("\n".join(lines))
    return folder / "phrases.jsonl"


@pytest.mark.parametrize("scale", [1.0, [200.0, 100.0, 200.0, 100.0]], ids=["shares", "pixels"])
def test_a_phrase_is_right_if_it_meets_any_of_its_boxes(tmp_path, scale):
    boxes = [("a dog", [0.5, 0, 1, 1]), ("a dog", [0, 0, 0.4, 1]), ("a cat", [0, 0, 0.2, 1])]
    source = expressions(tmp_path, [(phrase, np.multiply(box, scale)) for phrase, box in boxes])
    expected = {"accuracy": 0.5, "mean_iou": 0.6, "phrases": 2, "chance_accuracy": 0.5, "chance_mean_iou": 0.35}
    assert Referring(source).scores(LeftHalf()) == pytest.approx(expected)


def test_mistaken_inputs_are_named(tmp_path, embedded):
    with pytest.raises(pairloom.PairloomError, match=r"line 1.*not \[x, y, width, height\]"):
        Referring(expressions(tmp_path, [("a dog", [150, 50, 20, 20])]))
    with pytest.raises(pairloom.PairloomError, match="--regions"):
        Referring(embedded.url)
