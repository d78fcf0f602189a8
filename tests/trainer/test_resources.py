import pytest

from pairloom.curation.errors import UsageError
from pairloom.trainer.cluster.resources import Allocation, allocate
from pairloom.trainer.settings import TrainSettings


@pytest.mark.parametrize(
    ("settings", "nodes", "expected"),
    [
        ({}, [{"CPU": 2}], Allocation("cpu", 1, {}, 0)),
        ({"workers": 2}, [{"CPU": 8}, {"CPU": 5}], Allocation("cpu", 4, {}, 0)),
        ({}, [{"CPU": 64, "GPU": 2}], Allocation("cuda", 8, {"GPU": 1}, 1)),
        ({"selection": {"scorers": 2}}, [{"CPU": 6, "GPU": 1}], Allocation("cuda", 2, {"GPU": 0.6}, 0.2)),
        ({}, [{"CPU": 4, "TPU": 4}], Allocation("xla", 2, {"TPU": 4}, 0)),
    ],
)
def test_resources_are_shared_out(settings, nodes, expected):
    assert allocate(TrainSettings(**settings), nodes, own_cluster=False) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"selection": {"scorers": 4}}, "5 in all.*have 4"), ({"device": "cuda"}, "need a GPU each; the cluster has 0")],
)
def test_what_the_cluster_lacks_is_refused_with_the_numbers(settings, message):
    with pytest.raises(UsageError, match=message):
        allocate(TrainSettings(**settings), [{"CPU": 4}], own_cluster=False)
