"""XLA on two CPU devices against plain torch. It must start before a process's first backward pass."""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from pairloom.trainer.optim.schedule import learning_rate
from tests.trainer.small import DECODER, DENSE, NAFLEX, assert_same, gradients, inputs_for, learner_for, small

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch_xla"), reason="torch_xla has no wheel here")
WEIGHT = "text.text_projection.weight"


def results_on(device):
    settings = small(DECODER, DENSE, device=device, activation_checkpointing=device == "xla")
    learner = learner_for(settings)
    results = {"gradients": gradients(learner, inputs_for(learner, settings))}
    # With these, Adam's bias correction and the decay factor round to 1 along the way, as they do in a long run.
    optimizer = {"beta2": 0.3, "weight_decay": 1e-4, "warmup": 0.2}
    settings = small(DECODER, NAFLEX, device=device, parallelism="fsdp", optimizer=optimizer)
    learner = learner_for(settings)
    results["steps"] = [
        learner.update(inputs_for(learner, settings, step), learning_rate(step, 50, settings.optimizer))
        for step in range(1, 51)
    ]
    state = learner.state()
    results |= {"weight": state.weights[WEIGHT], "compilations after a checkpoint": learner.device.compilations()}
    if device == "xla":
        from torch_xla import _XLAC

        resumed = learner_for(settings, state)
        tensors = learner.parameters[WEIGHT], resumed._optimizer.state[resumed.parameters[WEIGHT]]["exp_avg"]
        results["shardings"] = list(map(_XLAC._get_xla_sharding_spec, tensors))
    return results


@pytest.fixture(scope="module")
def xla_and_plain(tmp_path_factory):
    path = tmp_path_factory.mktemp("xla") / "results.pt"
    script = "from tests.trainer.distributed.test_xla import results_on, torch; "
    script += f"torch.save(results_on('xla'), {str(path)!r})"
    # Optimising these small graphs would take most of the time.
    environment = {
        "CPU_NUM_DEVICES": "2",
        "XLA_FLAGS": "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false",
    }
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | environment)
    return torch.load(path), results_on("cpu")


def test_two_devices_give_the_gradients_of_one(xla_and_plain):
    xla, plain = xla_and_plain
    assert {"logit_scale", "logit_bias"} <= plain["gradients"].keys()
    assert_same(xla["gradients"], plain["gradients"])


def test_sharded_weights_are_trained_as_whole_ones_are(xla_and_plain):
    xla, plain = xla_and_plain
    assert [sharding[:14] for sharding in xla["shardings"]] == ["{devices=[2,1]"] * 2
    np.testing.assert_allclose(*([step["loss"] for step in each["steps"]] for each in xla_and_plain), rtol=1e-3)
    torch.testing.assert_close(xla["weight"], plain["weight"], atol=1e-3, rtol=0)


def test_compiling_stops_though_captions_regions_and_aspects_vary(xla_and_plain):
    counts = [step["compilations"] for step in xla_and_plain[0]["steps"]]
    # After the first step, one graph for each of the two lengths.
    assert counts[0] < counts[9] == counts[-1] <= counts[0] + 2
    assert xla_and_plain[0]["compilations after a checkpoint"] == counts[-1]
