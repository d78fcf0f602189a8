import re
from pathlib import Path

import pytest

import pairloom
from pairloom.demo import tour


def test_demo_leaves_a_users_own_dataset_alone(tmp_path):
    (tmp_path / "dataset").mkdir()
    with pytest.raises(pairloom.UsageError, match="dataset is not the demo's"):
        pairloom.run_demo(tmp_path)
    assert [path.name for path in tmp_path.rglob("*")] == ["dataset"]


def test_demo_removes_what_was_planted(tmp_path, small_default_models, without_ray, monkeypatch):
    monkeypatch.setitem(tour._TRAINING, "steps", 4)
    said = pairloom.run_demo(tmp_path)
    fates = {}
    for row in pairloom.open_dataset(tmp_path / "dataset").ledger().to_pylist():
        fates.setdefault(row["id"].rpartition("-")[0], set()).add(row["reason"])
    assert fates.pop("scene") <= {None, "exact_duplicate"} and "near_duplicate" in fates.pop("copy-of")
    assert fates == {
        "dead-link": {"placeholder"},
        "icon": {"image_too_small"},
        "blank": {"blank_image"},
        "cut-off": {"truncated_image"},
    }
    assert Path(re.search(r"Report: (.*)", said)[1]).is_file()
