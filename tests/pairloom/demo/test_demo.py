import re
from pathlib import Path

import pytest

import pairloom
from tests import commands


def test_demo_leaves_a_users_own_dataset_alone(tmp_path):
    (tmp_path / "dataset").mkdir()
    with pytest.raises(pairloom.UsageError, match="dataset is not the demo's"):
        pairloom.run_demo(tmp_path)
    assert [path.name for path in tmp_path.rglob("*")] == ["dataset"]


def test_demo_removes_what_was_planted_and_learns(tmp_path):
    said = commands.run("demo", cwd=tmp_path).stdout
    dataset = pairloom.open_dataset(tmp_path / "pairloom-demo/dataset")
    fates = {}
    for row in dataset.ledger().to_pylist():
        fates.setdefault(row["id"].rpartition("-")[0], set()).add(row["reason"])
    assert fates.pop("scene") <= {None, "exact_duplicate"} and "near_duplicate" in fates.pop("copy-of")
    assert fates == {
        "dead-link": {"placeholder"},
        "icon": {"image_too_small"},
        "blank": {"blank_image"},
        "cut-off": {"truncated_image"},
    }
    in_dataset, in_batches = map(int, re.search(r"were (\d+)% of the dataset and (\d+)%", said).groups())
    assert in_batches < in_dataset
    assert int(re.search(r"en (\d+)%", said)[1]) > 30
    assert Path(re.search(r"Report: (.*)", said)[1]).is_file()
