import pytest

from pairloom.curation.core.errors import UsageError
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.distributed.cluster.ray_train import scaling_of
from pairloom.trainer.distributed.cluster.resources import Node, allocate, slice_for, usable_resources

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


def slice_hosts(name, topology, count):
    labels = {"tpu-slice-name": name, "tpu-topology": topology, "accelerator-type": "TPU-V5LITEPOD"}
    return [Node(name, {"CPU": 8, "TPU": 4}, [], {f"ray.io/{key}": labels[key] for key in labels})] * count


def test_workers_on_tpus_take_one_whole_slice():
    nodes = slice_hosts("a", "4x4", 4) + slice_hosts("b", "2x2", 1) + slice_hosts("c", "4x4", 2)
    allocation = allocate(TrainSettings(workers=4), [node.resources for node in nodes], own_cluster=False)
    scaling = scaling_of(4, allocation, slice_for(4, nodes))
    assert (allocation.device, scaling.topology, scaling.num_tpus_per_worker) == ("xla", "4x4", 4)
    assert slice_for(1, nodes) is slice_for(1, [Node("unlabelled", {"TPU": 4}, [])]) is None
    for workers, some in ((1, nodes[:4]), (1, nodes[:1]), (2, nodes), (6, nodes)):
        with pytest.raises(UsageError, match=f"workers={workers} must be the number of hosts of a whole TPU slice"):
            slice_for(workers, some)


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


@pytest.mark.parametrize(("gpus", "most"), [(0.6, 2), (0.5, 4), (0.4, 4), (0.3, 6), (1, 2), (2, 1)])
def test_a_part_of_a_gpu_must_fit_on_one_gpu(gpus, most):
    nodes, settings = [{"CPU": 16, "GPU": 3}], TrainSettings(selection={"gpus": gpus, "scorers": most})
    assert allocate(settings, nodes, own_cluster=False).scorer["GPU"] == gpus
    with pytest.raises(UsageError, match="single GPU" if gpus < 1 else "GPU in all"):
        allocate(settings.changed({"selection.scorers": most + 1}), nodes, own_cluster=False)


def test_one_and_a_half_gpus_are_refused():
    with pytest.raises(UsageError, match="a part of one GPU, or whole ones"):
        allocate(TrainSettings(selection={"gpus": 1.5}), [{"CPU": 4, "GPU": 4}], own_cluster=False)


@pytest.mark.parametrize(("name", "device"), [("GPU", "cuda"), ("TPU", "xla")])
def test_an_accelerator_that_torch_cannot_use_is_left_out_or_refused(name, device):
    broken, sound, said = Node("a", {"CPU": 4, name: 1}, [name]), Node("b", {"CPU": 4, name: 1}, []), []
    assert usable_resources(TrainSettings(), [broken], said.append) == [{"CPU": 4}]
    assert usable_resources(TrainSettings(device="cpu"), [broken, sound], said.append) == [{"CPU": 4}, sound.resources]
    assert said == [f"Ray counts a {name} on a, but torch cannot use it there, so training does without it."]
    for settings, nodes in ((TrainSettings(device=device), [broken]), (TrainSettings(), [broken, sound])):
        with pytest.raises(UsageError, match=f"a {name} on a, but torch cannot"):
            usable_resources(settings, nodes, said.append)
    marked = sound._replace(resources=sound.resources | {"trainer": 1, "scorer": 2})
    assert usable_resources(TrainSettings(**GROUPS), [broken, marked], said.append) == [{"CPU": 4}, marked.resources]
