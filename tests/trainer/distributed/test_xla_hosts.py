"""XLA on two stand-in hosts against plain torch in one process."""

import importlib.util

import pytest
import safetensors.torch
import torch
import torch.distributed as dist

from pairloom.curation.core.errors import UsageError
from pairloom.curation.core.store import Store
from pairloom.trainer.distributed.ranks import host_group, wait_for_all
from pairloom.trainer.loop.background import Refresher, Saver
from pairloom.trainer.model.state import State
from pairloom.trainer.runs.checkpoints import Checkpoints
from tests.trainer.distributed import hosts
from tests.trainer.small import DENSE, assert_same, inputs_for, learner_for, small

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch_xla"), reason="torch_xla has no wheel here")
CASES = {
    "ddp": [DENSE, {"contrastive.loss": "softmax", "parallelism": "ddp"}],
    "fsdp": [{"micro_batch": 4, "parallelism": "fsdp"}],
}
# At a low rate, Adam does not turn the rounding of a gradient near 0 into a difference of weights.
RATE = 1e-6


def as_a_host(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{folder}/rendezvous", rank=rank, world_size=2)
    with pytest.raises(UsageError, match="workers=2, but XLA has joined 1 host"):
        learner_for(small(device="xla", workers=2))
    hosts.behave_as_one_of_two_hosts()
    group, results = host_group(), {}
    for case, layers in CASES.items():
        settings, checkpoints = small(*layers, device="xla", workers=2), Checkpoints(Store(folder / case))
        learner, saver = learner_for(settings), Saver(checkpoints)
        steps = [learner.update(inputs_for(learner, settings, step, rank), RATE) for step in (1, 2)]
        saver.start(2, 0.0, learner, {}, None)
        weights = Refresher().start(learner, lambda _: None)
        # A graph that only some hosts ran would leave them waiting for the others.
        assert learner.device.compilations() == steps[-1]["compilations"]
        saver.wait()
        wait_for_all(group)
        resumed = learner_for(settings, State.parse(checkpoints.at(2).files))
        steps.append(resumed.update(inputs_for(resumed, settings, 3, rank), RATE))
        results[case] = steps, bytes(weights.result())
    with pytest.raises(AssertionError, match="other hosts hold a part"):
        learner.weights()
    torch.save(results, folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in hosts.ENVIRONMENT.items():
            patch.setenv(name, value)
        torch.multiprocessing.spawn(as_a_host, (folder,), nprocs=2)
    return folder


def test_two_hosts_train_save_and_resume_as_one_process_does(folder):
    for case, layers in CASES.items():
        settings = small(*layers)
        plain = learner_for(settings)
        expected = [plain.update(inputs_for(plain, settings, step), RATE) for step in (1, 2)]
        saved = learner_for(settings, State.parse(Checkpoints(Store(folder / case)).at(2).files)).state()
        for part in ("weights", "objectives", "optimizer"):
            assert_same(getattr(saved, part), getattr(plain.state(), part))
        expected.append(plain.update(inputs_for(plain, settings, 3), RATE))
        (first, weights), (second, nothing) = (
            torch.load(folder / f"{rank}.pt", weights_only=False)[case] for rank in "01"
        )
        assert first == second and not nothing
        torch.testing.assert_close(safetensors.torch.load(weights), saved.weights, atol=0, rtol=0)
        for found, wanted in zip(first, expected, strict=True):
            assert found | {"compilations": 0} == pytest.approx(wanted, rel=1e-3)
