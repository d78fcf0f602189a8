import json
import os
import subprocess
import sys

import pytest
import torch

from pairloom.cli.main import main
from pairloom.trainer.distributed.cluster.launch import NO_TELEMETRY, OWN_CLUSTER
from tests.end_to_end.docs.pages import ROOT, command_in

_ONE_NODE = """
import sys, ray
node = ray.init(address="local", num_cpus=2, num_gpus=1, resources={"trainer": 1, "scorer": 1}, include_dashboard=False)
print(node["gcs_address"], flush=True)
sys.stdin.read()
"""


def test_each_fault_is_named_with_its_fix_and_nothing_is_left(tmp_path, reference, capsys):
    (tmp_path / "file").write_text("")
    (tmp_path / "half").mkdir()
    good, bad = [tmp_path / "new/dataset", f"--model={reference}"], [tmp_path / "file", "memory://a"]
    assert main(["doctor", *map(str, good)]) == 0
    assert "ok       devices: torch" in capsys.readouterr().out
    models = [f"--model={tmp_path}/half", "--model=nobody/nothing"]
    assert main(["doctor", *map(str, bad + good + models), "--json"]) == 1
    findings = json.loads(capsys.readouterr().out)[2:]
    assert [finding["status"] for finding in findings[:5]] == ["ok", "failed", "warning", "failed", "failed"]
    assert "has no config.json" in findings[1]["detail"] and all(finding["fix"] for finding in findings[1:5])
    assert "nobody/nothing --download" in findings[2]["fix"] and findings[5]["status"] != "failed"
    assert sorted(os.listdir(tmp_path)) == ["file", "half"]


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "5eed" * 16, "HOME": str(tmp_path)}
    for name, value in (NO_TELEMETRY | OWN_CLUSTER | token).items():
        monkeypatch.setenv(name, value)
    with subprocess.Popen(
        [sys.executable, "-c", _ONE_NODE], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as head:
        yield head.stdout.readline().strip()


def test_the_cluster_guide_s_command_compares_a_cluster_with_the_training(cluster, tmp_path, reference, capsys):
    line = command_in("docs/guides/ray-cluster.md", "pairloom doctor").replace("/data", str(tmp_path))
    line = line.replace("/etc/pairloom", f"{ROOT}/deploy/kubernetes/base/ray").replace("auto", cluster)

    def finding(*more):
        status = main([*line.split()[1:], f"--model={reference}", "--set=selection.scorers=1", "--json", *more])
        return status, json.loads(capsys.readouterr().out)[-1]

    status, fits = finding("--set=workers=1")
    assert status == 0
    assert fits["detail"] == "1 node(s) see 1 location(s), and have room for 1 worker(s) on cpu and 1 scorer(s)"
    status, too_many = finding()
    assert status == 1 and "2 trainer" in too_many["detail"] and "add nodes" in too_many["fix"]
    if not torch.cuda.is_available():
        status, without = finding("--set=workers=1", "--set=device=auto")
        assert (status, without["status"]) == (0, "warning") and "GPU on" in without["detail"]
