"""Real Ray, which is slow to start, so each test asks several things of one run."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml

import pairloom
from pairloom.curation.core.config import flattened
from pairloom.curation.core.store import Store
from pairloom.trainer.distributed.cluster.launch import NO_TELEMETRY, OWN_CLUSTER, Launch
from pairloom.trainer.runs.checkpoints import Checkpoints
from pairloom.trainer.runs.logs import last_metrics, summed_mixture
from pairloom.trainer.runs.requests import CheckpointRequest, ask
from tests import commands, drawing
from tests.trainer.breaking import flip_bit, outcome, train_and_stop
from tests.trainer.small import SMALL, small


def assigned(*layers):
    return [f"--set={key}={value}" for layer in layers for key, value in flattened(layer).items()]


def wait_for_checkpoint(job, out, step):
    def is_there():
        assert job.poll() is None, job.stderr.read()
        return max(Checkpoints(Store(out)).steps(), default=0) >= step

    commands.wait_for(is_there)


def wait_for_step(job, out, step):
    def is_there():
        assert job.poll() is None, job.stderr.read()
        with suppress(FileNotFoundError):
            return (last_metrics(Store(out)) or {"step": 0})["step"] >= step

    commands.wait_for(is_there)


def tell_nodes(nodes, order):
    print(order, file=nodes.stdin, flush=True)
    nodes.stdout.readline()


def kill_actor(cluster, title):
    for child in cluster.children(recursive=True):
        with suppress(psutil.Error):
            if title in " ".join(child.cmdline()[:1]):
                return child.kill()
    raise AssertionError(f"there is no {title}")


def test_a_second_command_a_kill_a_damaged_checkpoint_and_sigterm_change_nothing(embedded, tmp_path, single_thread):
    out, settings = tmp_path / "run", {"steps": 9000, "checkpoint_every": 20, "cpus": 1}
    arguments = ["train", embedded.url, "--out", out, *assigned(SMALL, settings)]
    job = commands.start(*arguments)
    commands.wait_for((out / "run.json").exists)
    with pytest.raises(pairloom.PairloomError, match="another `train` is at work"):
        pairloom.train(embedded, out)
    wait_for_checkpoint(job, out, 40)
    commands.kill_and_expect_no_orphans(job)

    run = pairloom.open_run(out)
    *_, before, newest = run.checkpoints.steps()
    flip_bit(damaged := out / f"checkpoints/{newest:09}/optimizer.safetensors")
    early = {file: file.stat().st_mtime_ns for file in out.glob("metrics/000000001-*")}
    job, listening = commands.start(*arguments, "--set=checkpoint_every=9999"), out / "ray/listening"
    commands.wait_for(lambda: not listening.exists())
    commands.wait_for(listening.exists)
    job.send_signal(signal.SIGTERM)
    said = job.communicate(timeout=120)[1]
    assert job.returncode == 143 and said.endswith(f"the same command goes on from step {run.step}\n")
    assert before < run.step == len(run.metrics())
    assert f"{damaged} is damaged" in said and f"Resuming from step {before}." in said
    assert early and early == {file: file.stat().st_mtime_ns for file in early}
    train_and_stop(embedded, out, run.record.settings, 9)
    assert outcome(run) == outcome(train_and_stop(embedded, tmp_path / "unbroken", run.record.settings, run.step))


@pytest.fixture
def single_thread():
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """On loopback: a head for one trainer, and a node for the other and the scorers. It takes orders on its input."""
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    quick_to_notice = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "500"}
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "5eed" * 16}
    for name, value in (NO_TELEMETRY | OWN_CLUSTER | token | quick_to_notice).items():
        monkeypatch.setenv(name, value)
    script = """
import json, sys, time
from ray.cluster_utils import Cluster
head = {"num_cpus": 1, "include_dashboard": False, "resources": {"trainer": 1}}
cluster = Cluster(initialize_head=True, head_node_args=head)
node = cluster.add_node(num_cpus=3, resources={"trainer": 1, "scorer": 2})
print(json.dumps(cluster.address), flush=True)
for line in sys.stdin:
    if line == "warn\\n":
        # What `ray start` does when it gets SIGTERM.
        node.get_gcs_client().drain_node(node.node_id, 2, "SIGTERM", int(1000 * (time.time() + 600)))
    else:
        cluster.remove_node(node, allow_graceful=False)
        node = cluster.add_node(num_cpus=3, resources={"trainer": 1, "scorer": 2})
    print(flush=True)
cluster.shutdown()
""".strip()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with psutil.Popen([sys.executable, "-c", script], env=os.environ | {"HOME": str(tmp_path)}, **pipes) as nodes:
        yield nodes, json.loads(nodes.stdout.readline())


def test_an_address_that_does_not_answer_is_given_up(tmp_path):
    script = "from pairloom.trainer.distributed.cluster import driver; driver._JOIN_SECONDS = 1; driver.main()"
    environment = os.environ | NO_TELEMETRY | OWN_CLUSTER | {"RAY_AUTH_MODE": "disabled"}
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        launch = Launch(run=str(tmp_path), dataset="", settings=small(), address=address).model_dump_json()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", script, launch], env=environment, **pipes) as driver:
            assert driver.wait(120) == 1
            assert driver.stdout.read() == f"cannot join the Ray cluster at {address}: no answer in 1 s"


def kubernetes_command(dataset, runs):
    manifests = Path(__file__).parents[3] / "deploy/kubernetes"
    command = yaml.safe_load((manifests / "components/ray-job/job.yaml").read_text())["spec"]["entrypoint"]
    here = {"/data/datasets/web": dataset, "/data/runs": runs, "/etc/pairloom": manifests / "base/ray"}
    for mounted, path in here.items():
        command = command.replace(mounted, shlex.quote(str(path)))
    return shlex.split(command)[1:]


@pytest.mark.slow
def test_the_kubernetes_job_outlasts_a_scorer_and_a_trainers_node_and_stops_at_a_damaged_shard(
    embedded, reference, tmp_path, cluster, single_thread, monkeypatch
):
    nodes, address = cluster
    # As KubeRay sets it.
    monkeypatch.setenv("RAY_ADDRESS", address)
    dataset, out = shutil.copytree(embedded.url, tmp_path / "dataset"), tmp_path / "first"
    # The first rank alone has scores, which must not keep the ranks from saving together.
    scored = {"every": 10, "retrieval": drawing.write_table(tmp_path / "pairs.parquet", drawing.rows(range(4)))}
    settings = {"steps": 1000, "checkpoint_every": 999, "model.start_from": reference, "eval": scored}
    # Two ranks round differently from one; at a low rate, that does not grow until it tips a choice.
    phases = {"finetune.share": 0.995, "finetune.learning_rate": 1e-4}
    arguments = [*kubernetes_command(dataset, tmp_path), *assigned(SMALL, settings, phases), "--set=parallelism=fsdp"]
    refusal = commands.run(*arguments, "--set=selection.scorers=3", expect=2).stderr
    assert "need 5 CPU, 2 trainer, 3 scorer in all" in refusal and "have 4 CPU, 2 trainer, 2 scorer" in refusal

    job = commands.start(*arguments)
    wait_for_step(job, out, 10)
    run = pairloom.open_run(out)
    kill_actor(nodes, "ray::Scorer")
    wait_for_step(job, out, len(run.metrics()) + 20)
    warned_at = len(run.metrics())
    tell_nodes(nodes, "warn")
    wait_for_checkpoint(job, out, warned_at)
    tell_nodes(nodes, "replace")
    wait_for_step(job, out, len(run.metrics()) + 20)
    assert ask(run.store, CheckpointRequest.SAVE, lambda: False)
    wait_for_checkpoint(job, out, run.step + 1)
    shard = Path(pairloom.open_dataset(dataset).shards[0])
    with shard.open("r+b") as file:
        file.write(bytes(shard.stat().st_size))
    *said, last_words = job.communicate(timeout=120)[1].strip().splitlines()
    assert job.returncode == 1 and last_words.startswith(f"pairloom: {shard} is damaged")
    assert sum("Training starts again" in line for line in said) == 1

    run.roll_back(run.step)
    assert run.metrics()["eval_retrieval_text_to_image_r1"].null_count == run.step - run.step // 10
    one_rank = run.record.settings.changed({"workers": 1, "eval.retrieval": None})
    # One rank goes on from what two have saved.
    train_and_stop(embedded, out, one_rank, 3)
    unbroken, chosen = train_and_stop(embedded, tmp_path / "one", one_rank, run.step), ["step", "sample", "text"]
    assert run.record.settings.workers == 2 and run.selections().select(chosen) == unbroken.selections().select(chosen)
    np.testing.assert_allclose(run.metrics()["loss"], unbroken.metrics()["loss"], rtol=1e-4)
    assert summed_mixture(run.mixture(), "lang") == summed_mixture(unbroken.mixture(), "lang")
