"""Real Ray, which is slow to start, so each test asks several things of one run."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import yaml

import pairloom
from benchmarks.local_feed import train_locally
from pairloom.trainer.cluster.launch import _NO_TELEMETRY, _OWN_CLUSTER
from pairloom.trainer.logs import last_metrics
from tests import commands
from tests.trainer.small import SMALL, small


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


def kill_actor(job, title):
    next(child for child in job.children(recursive=True) if title in " ".join(child.cmdline()[:1])).kill()


def test_killing_a_scorer_a_trainer_and_the_command_changes_nothing(embedded, tmp_path, single_thread):
    arguments = train_arguments(embedded, tmp_path, "steps=400", "checkpoint_every=35", "selection.scorers=2", "cpus=1")
    job = commands.start(*arguments)
    wait_for_step(tmp_path, 35)
    kill_actor(job, "ray::Scorer")
    wait_for_step(tmp_path, 105)
    kill_actor(job, "ray::RayTrainWorker")
    wait_for_step(tmp_path, 210)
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
    """Two nodes on loopback, in a process of their own."""
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    for name, value in (
        _NO_TELEMETRY | _OWN_CLUSTER | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "5eed" * 16}
    ).items():
        monkeypatch.setenv(name, value)
    script = """
import json, sys
from ray.cluster_utils import Cluster
cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 2, "include_dashboard": False})
cluster.add_node(num_cpus=1)
print(json.dumps(cluster.address), flush=True)
sys.stdin.read()
cluster.shutdown()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ | {"HOME": str(tmp_path)}, **pipes) as nodes:
        yield json.loads(nodes.stdout.readline())


def test_two_workers_on_a_joined_cluster_train_as_one_does(embedded, tmp_path, cluster):
    arguments = [*train_arguments(embedded, tmp_path, "selection.policy=easy_reference"), "--address", cluster]
    assert "5 in all" in commands.run(*arguments, "--set", "selection.scorers=4", expect=2).stderr
    commands.run(*arguments, "--set", "workers=2")
    two = pairloom.open_run(tmp_path / "run")
    one = train_locally(embedded, str(tmp_path / "one"), small(selection={"policy": "easy_reference"}))
    assert two.selections().select(["step", "sample", "text"]) == one.selections().select(["step", "sample", "text"])
    np.testing.assert_allclose(two.metrics()["loss"], one.metrics()["loss"], rtol=1e-4)
