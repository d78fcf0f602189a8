"""Real Ray, which is slow to start, so each test asks several things of one run."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml

import pairloom
from pairloom.trainer.cluster.launch import NO_TELEMETRY, OWN_CLUSTER
from pairloom.trainer.local import train_locally
from pairloom.trainer.logs import last_metrics, summed_mixture
from tests import commands
from tests.trainer.small import SMALL


def train_arguments(dataset, folder, *assignments):
    (folder / "small.yaml").write_text(yaml.safe_dump(SMALL))
    settings = [word for assignment in assignments for word in ("--set", assignment)]
    return ["train", dataset.url, "--out", folder / "run", "--config", folder / "small.yaml", *settings]


def wait_for_step(folder, step):
    def is_there():
        try:
            return (last_metrics(pairloom.open_run(folder / "run").store) or {"step": 0})["step"] >= step
        except (pairloom.PairloomError, FileNotFoundError):
            return False

    commands.wait_for(is_there)


def kill_actor(cluster, title):
    for child in cluster.children(recursive=True):
        with suppress(psutil.Error):
            if title in " ".join(child.cmdline()[:1]):
                return child.kill()
    raise AssertionError(f"there is no {title}")


def test_killing_the_command_changes_nothing(embedded, tmp_path, single_thread):
    arguments = train_arguments(embedded, tmp_path, "steps=300", "checkpoint_every=35", "cpus=1")
    job = commands.start(*arguments)
    wait_for_step(tmp_path, 70)
    commands.kill_and_expect_no_orphans(job)

    early = {file: file.stat().st_mtime_ns for file in tmp_path.glob("run/metrics/000000001-*")}
    assert "Resuming from step" in commands.run(*arguments).stderr
    assert early and early == {file: file.stat().st_mtime_ns for file in early}
    run = pairloom.open_run(tmp_path / "run")
    unbroken = train_locally(embedded, str(tmp_path / "unbroken"), run.record.settings)
    assert run.selections() == unbroken.selections()
    assert run.metrics()["loss"] == unbroken.metrics()["loss"]

    assert "already finished" in commands.run(*arguments).stderr
    assert "started with seed=0, not 1" in commands.run(*arguments, "--set", "seed=1", expect=2).stderr


@pytest.fixture
def single_thread():
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """On loopback: a head for one trainer, and a node for the other and the scorers. A line of input replaces it."""
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    quick_to_notice = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "500"}
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "5eed" * 16}
    for name, value in (NO_TELEMETRY | OWN_CLUSTER | token | quick_to_notice).items():
        monkeypatch.setenv(name, value)
    script = """
import json, sys
from ray.cluster_utils import Cluster
head = {"num_cpus": 1, "include_dashboard": False, "resources": {"trainer": 1}}
cluster = Cluster(initialize_head=True, head_node_args=head)
node = cluster.add_node(num_cpus=3, resources={"trainer": 1, "scorer": 2})
print(json.dumps(cluster.address), flush=True)
for _ in sys.stdin:
    cluster.remove_node(node, allow_graceful=False)
    node = cluster.add_node(num_cpus=3, resources={"trainer": 1, "scorer": 2})
    print(flush=True)
cluster.shutdown()
""".strip()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with psutil.Popen([sys.executable, "-c", script], env=os.environ | {"HOME": str(tmp_path)}, **pipes) as nodes:
        yield nodes, json.loads(nodes.stdout.readline())


def test_losing_a_scorer_a_trainer_and_a_node_leaves_the_selections_of_an_unbroken_run(
    embedded, tmp_path, cluster, single_thread
):
    nodes, address = cluster
    # Two ranks round differently from one; at a low rate, that does not grow until it tips a choice.
    settings = ["steps=160", "checkpoint_every=20", "selection.scorers=2", "selection.filter_ratio=0.5"]
    settings += ["optimizer.learning_rate=1e-4", "trainer_resource=trainer", "selection.resource=scorer"]
    arguments = [*train_arguments(embedded, tmp_path, *settings), "--address", address]
    assert (
        "need 4 CPU, 1 trainer, 3 scorer" in commands.run(*arguments, "--set", "selection.scorers=3", expect=2).stderr
    )

    job = commands.start(*arguments, "--set", "workers=2")
    wait_for_step(tmp_path, 20)
    kill_actor(nodes, "ray::Scorer")
    wait_for_step(tmp_path, 60)
    kill_actor(nodes, "ray::RayTrainWorker")
    wait_for_step(tmp_path, 100)
    assert job.poll() is None
    print(file=nodes.stdin, flush=True)
    nodes.stdout.readline()
    assert job.wait(300) == 0, job.stderr.read()

    run = pairloom.open_run(tmp_path / "run")
    one_rank = run.record.settings.model_copy(update={"workers": 1})
    unbroken, chosen = train_locally(embedded, str(tmp_path / "unbroken"), one_rank), ["step", "sample", "text"]
    assert run.selections().select(chosen) == unbroken.selections().select(chosen)
    np.testing.assert_allclose(run.metrics()["loss"], unbroken.metrics()["loss"], rtol=1e-4)
    assert summed_mixture(run.mixture(), "lang") == summed_mixture(unbroken.mixture(), "lang")


def test_the_kubernetes_jobs_command_trains_with_its_settings(embedded, reference, tmp_path, cluster, monkeypatch):
    manifests = Path(__file__).parents[2] / "deploy/kubernetes"
    command = yaml.safe_load((manifests / "components/ray-job/job.yaml").read_text())["spec"]["entrypoint"]
    here = {"/data/datasets/web": embedded.url, "/data/runs": tmp_path, "/etc/pairloom": manifests / "base/ray"}
    for mounted, path in here.items():
        command = command.replace(mounted, shlex.quote(str(path)))
    # As KubeRay sets it.
    monkeypatch.setenv("RAY_ADDRESS", cluster[1])
    commands.run(*shlex.split(command)[1:], "--set=steps=2", f"--set=model.start_from={reference}")
    run = pairloom.open_run(tmp_path / "first")
    assert (run.step, run.record.settings.workers, len(run.selections())) == (2, 2, 2 * run.record.settings.batch_size)
