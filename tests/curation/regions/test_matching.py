import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou

from pairloom.curation.regions.boxes import Candidates, iou
from pairloom.curation.regions.matching import matched_regions
from pairloom.curation.regions.phrases import category_queries, text_queries
from pairloom.curation.regions.settings import RegionSettings

QUERIES = text_queries([{"text": "a red bus and a dog", "lang": "en"}]) + category_queries(["Vehicle"])
LEFT, RIGHT = [0, 0, 0.5, 1], [0.5, 0, 1, 1]


def named(boxes, probabilities, **settings):
    """Each box has a probability for: a red bus, bus, a dog, Vehicle."""
    logits = torch.tensor(probabilities).logit(1e-4).numpy()
    candidates = Candidates(np.array(boxes, np.float32), logits, np.ones(len(boxes)), np.zeros(len(boxes)))
    regions = matched_regions(candidates, QUERIES, np.eye(4), RegionSettings(**settings))
    return [(region["phrase"], region["box"]) for region in regions]


def test_the_whole_phrase_wins_a_near_tie_but_not_when_its_adjective_is_wrong():
    assert named([LEFT, RIGHT], [[0.5, 0.6, 0, 0.7], [0.1, 0.4, 0, 0]]) == [("a red bus", LEFT), ("bus", RIGHT)]


def test_a_category_names_what_the_text_does_not():
    assert named([LEFT, RIGHT], [[0.3, 0.3, 0, 0.4], [0.1, 0.1, 0.1, 0.1]]) == [("Vehicle", LEFT)]


def test_a_weak_box_stays_only_as_the_best_of_its_image():
    assert named([LEFT, RIGHT], [[0.25, 0, 0, 0], [0, 0, 0.3, 0]]) == [("a dog", RIGHT)]
    assert named([LEFT], [[0.15, 0, 0, 0]]) == []


def test_a_thing_gets_one_box_but_may_hold_another_thing():
    inner, shifted = [0.125, 0.25, 0.25, 0.5], [0.0625, 0, 0.5, 1]
    scores = [[0.6, 0, 0, 0], [0, 0, 0.5, 0], [0.5, 0, 0, 0], [0, 0, 0.4, 0]]
    assert named([LEFT, shifted, inner, inner], scores) == [("a red bus", LEFT), ("a dog", inner)]
    assert named([LEFT, shifted, inner, inner], scores, max_per_image=1) == [("a red bus", LEFT)]


@given(st.integers(0, 1000))
def test_iou_is_torchvisions(seed):
    boxes = np.sort(np.random.default_rng(seed).random((6, 2, 2)), axis=1).reshape(6, 4)
    assert np.allclose(iou(boxes[:, None], boxes), box_iou(*[torch.from_numpy(boxes)] * 2))
