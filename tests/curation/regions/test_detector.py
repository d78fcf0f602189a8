import io

import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageDraw

from pairloom.curation.regions.boxes import iou
from pairloom.curation.regions.preparation import detector_folder
from pairloom.curation.regions.served import PROMPT, BoxFinder, PhraseEmbedder, candidates_in
from pairloom.curation.regions.settings import DEFAULT_DETECTOR
from tests import drawing
from tests.detectors import save_detector

PHRASES = ["dog", "small wooden boat"]


def detected(folder, precision, jpegs, phrases):
    """Each image's candidates, all from one batch, and the phrases' embeddings."""
    boxes, vectors = (
        model.load("cpu").run(model.prepare(items))
        for model, items in (
            (BoxFinder(str(folder), "", precision), jpegs),
            (PhraseEmbedder(str(folder), "", precision), [phrase.encode() for phrase in phrases]),
        )
    )
    return list(candidates_in(boxes)), vectors["vectors"]


def in_transformers(folder, jpeg):
    """Every box, as shares of the picture, and its scores."""
    image = Image.open(io.BytesIO(jpeg))
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    texts = transformers.AutoTokenizer.from_pretrained(folder)(
        [PROMPT.format(phrase) for phrase in PHRASES], padding=True, return_tensors="pt"
    )
    model = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(folder)
    with torch.no_grad():
        outputs = model(**texts, **processor(image, return_tensors="pt"))
    (found,) = processor.post_process_object_detection(outputs, threshold=-1, target_sizes=[image.size[::-1]])
    return (found["boxes"].numpy() / np.tile(image.size, 2)).clip(0, 1), outputs.logits[0].sigmoid().numpy()


@pytest.mark.parametrize(
    ("kind", "size", "precision", "tolerance"),
    [
        ("OwlViT", (48, 32), "float32", 0.005),
        ("OwlViT", (48, 32), "bfloat16", 0.03),
        ("OwlViT", (32, 48), "int8", 0.03),
        ("Owlv2", (64, 36), "float32", 0.005),
        ("Owlv2", (36, 64), "float32", 0.005),
    ],
)
def test_boxes_and_scores_are_those_of_transformers(tmp_path, kind, size, precision, tolerance):
    jpeg = drawing.jpeg(0, size)
    boxes, scores = in_transformers(save_detector(tmp_path, kind), jpeg)
    (_, found, _), vectors = detected(tmp_path, precision, [drawing.jpeg(1), jpeg, drawing.jpeg(2, (20, 60))], PHRASES)
    same = np.abs(found.boxes[:, None] - boxes).sum(2).argmin(1)
    assert np.abs(found.boxes - boxes[same]).max() < tolerance
    assert np.abs(found.scores(vectors) - scores[same]).max() < tolerance
    # OWLv2 also puts boxes on its padding, and those go.
    assert len(same) == len(boxes) if kind == "OwlViT" else 2 < len(same) < len(boxes)


def test_the_released_detector_finds_a_thing_at_the_bottom_of_a_wide_or_tall_picture():
    for width, height in ((1920, 1080), (1080, 1920)):
        image, box = Image.new("RGB", (width, height), "white"), np.array([200, height - 340, 500, height - 40])
        ImageDraw.Draw(image).ellipse(box.tolist(), "red")
        [found], vectors = detected(detector_folder(DEFAULT_DETECTOR), "auto", [drawing.encoded(image)], ["red circle"])
        best = found.scores(vectors).argmax()
        assert iou(found.boxes[best], box / [width, height, width, height]) > 0.8
