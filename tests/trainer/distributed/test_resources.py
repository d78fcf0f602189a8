import pytest

from pairloom.curation.core.errors import UsageError
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.distributed.cluster.ray_train import scaling_of
from pairloom.trainer.distributed.cluster.resources import allocate

GROUPS = {"trainer_resource": "trainer", "selection": {"resource": "scorer", "scorers": 2, "cpus": 3}}


@pytest.mark.parametrize(
    ("settings", "nodes", "expected"),
    [
        ({}, [{"CPU": 2}], ("cpu", {"CPU": 1}, {"CPU": 1})),
        ({"workers": 2}, [{"CPU": 8}, {"CPU": 5}], ("cpu", {"CPU": 4}, {"CPU": 4})),
        ({}, [{"CPU": 64, "GPU": 2}], ("cuda", {"CPU": 8, "GPU": 1}, {"CPU": 8, "GPU": 1})),
        (
            {"selection": {"scorers": 2}},
            [{"CPU": 6, "GPU": 1}],
            ("cuda", {"CPU": 2, "GPU": 0.6}, {"CPU": 2, "GPU": 0.2}),
        ),
        ({}, [{"CPU": 4, "TPU": 4}], ("xla", {"CPU": 2, "TPU": 4}, {"CPU": 2})),
        (
            GROUPS,
            [{"CPU": 6, "scorer": 2}, {"CPU": 4, "GPU": 1, "trainer": 1}],
            ("cuda", {"CPU": 4, "GPU": 1, "trainer": 1}, {"CPU": 3, "scorer": 1}),
        ),
    ],
)
def test_resources_are_shared_out(settings, nodes, expected):
    allocation = allocate(TrainSettings(**settings), nodes, own_cluster=False)
    assert allocation == expected
    assert scaling_of(1, allocation).total_resources == allocation.trainer


def test_several_workers_are_refused_when_the_device_turns_out_to_be_xla():
    with pytest.raises(UsageError, match="device=xla takes one worker"):
        allocate(TrainSettings(workers=2), [{"CPU": 4, "TPU": 4}] * 2, own_cluster=False)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"selection": {"scorers": 4}}, "need 5 CPU in all.*have 4 CPU"),
        ({"device": "cuda"}, "need 2 CPU, 1 GPU in all.*have 4 CPU, 0 GPU"),
        ({"selection": {"gpus": 0.5}}, "0.5 GPU in all.*0 GPU"),
        (GROUPS, "1 trainer, 2 scorer in all.*0 trainer, 0 scorer"),
    ],
)
def test_what_the_cluster_lacks_is_refused_with_the_numbers(settings, message):
    with pytest.raises(UsageError, match=message):
        allocate(TrainSettings(**settings), [{"CPU": 4}], own_cluster=False)
