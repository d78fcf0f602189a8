"""An evaluation set is known by its content, and has a chance level."""

import itertools
import shutil

import numpy as np
import pytest

from pairloom.trainer.evaluation.linear import LinearProbe
from pairloom.trainer.evaluation.recall import Ranking
from pairloom.trainer.evaluation.referring import Referring
from pairloom.trainer.evaluation.retrieval import Retrieval
from pairloom.trainer.evaluation.zeroshot import ZeroShot
from tests.drawing import jpeg, rows, write_table
from tests.trainer.evaluation.test_classes import write_classes
from tests.trainer.evaluation.test_referring import expressions


@pytest.mark.parametrize("k", [1, 2, 5, 10])
def test_chance_is_the_mean_over_all_rankings(k):
    owners = [0, 0, 0, 1, 1, 2]
    orders = [np.array(order) for order in sorted(set(itertools.permutations(owners)))]
    ranked = [Ranking(np.array(owners), 1 + order.argsort(stable=True), 6) for order in orders]
    hits = [owner in order[:k] for order in orders for owner in range(3)]
    assert ranked[0].chance_recall(k) == pytest.approx(np.mean(hits))
    assert ranked[0].chance_precision() == pytest.approx(np.mean([each.mean_average_precision() for each in ranked]))


def test_a_retrieval_set_is_its_images_texts_and_languages_in_any_order(tmp_path):
    def identity(table, name="pairs"):
        return Retrieval(write_table(tmp_path / f"{name}.parquet", table)).identity()

    flat = [{"image": row["image"], **caption} for row in rows(range(4)) for caption in row["captions"]]
    assert identity(flat[::-1]) == identity(rows(range(4)), "nested")
    edits = [{}, {"image": jpeg(9)}, {"text": "another text"}, {"lang": "fr"}]
    assert len({identity([flat[0] | edit, *flat[1:]]) for edit in edits} | {identity(flat[1:])}) == 5


def test_a_set_of_classes_is_its_images_labels_and_prompts(tmp_path):
    def identities(folder):
        return ZeroShot(folder, None, None, None).identity(), LinearProbe(folder).identity()

    first = identities(folder := write_classes(tmp_path / "a", 0))
    assert identities(shutil.copytree(folder, tmp_path / "b")) == first
    labels = {"red": "rot", "green": "grün", "blue": "blau"}
    options = [(None, None, None), (["{}"], None, None), (None, "de", None), (None, None, labels)]
    assert len({ZeroShot(folder, *each).identity() for each in options}) == 4
    (folder / "red/0.png").rename(folder / "blue/moved.png")
    assert not set(identities(folder)) & set(first)


def test_a_set_of_phrases_is_its_boxes_too(tmp_path):
    boxes = [("a dog", [0, 0, 1, 1]), ("a cat", [0, 0, 1, 1]), ("a cat", [0, 0, 0.5, 1]), ("a dog", [0, 0, 1, 1])]
    assert len({Referring(expressions(tmp_path, [box])).identity() for box in boxes}) == 3
