"""What deploy/ holds is built, checked against schemas, and its commands are parsed or run."""

import ast
import json
import logging
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from functools import cache
from importlib.metadata import version
from pathlib import Path

import httpx
import jsonschema
import pytest
import yaml

import pairloom
from pairloom.api.doctor import examine
from pairloom.cli.arguments import parser
from pairloom.curation.core.config import resolve
from pairloom.trainer.config.recipes import recipe_settings
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.distributed.cluster.resources import Node, allocate, slice_for
from tests import drawing
from tests.commands import wait_for

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
OVERLAYS = sorted(path.name for path in (DEPLOY / "kubernetes/overlays").iterdir())
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()


@cache
def built(overlay):
    if not shutil.which("kustomize"):
        pytest.skip("needs kustomize")
    return list(
        yaml.safe_load_all(subprocess.check_output(["kustomize", "build", DEPLOY / "kubernetes/overlays" / overlay]))
    )


def one(overlay, kind):
    (found,) = (document for document in built(overlay) if document["kind"] == kind)
    return found


def pods(value):
    if isinstance(value, dict) and "containers" in value:
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from pods(child)


def containers(overlay):
    return {container["name"]: container for pod in pods(built(overlay)) for container in pod["containers"]}


def closed(schema):
    """An API server refuses unknown fields, but a JSON schema would let them through."""
    if not isinstance(schema, dict):
        return schema
    schema = {name: closed(value) for name, value in schema.items()}
    return (
        {"additionalProperties": False} | schema
        if schema.get("type") == "object" and "properties" in schema
        else schema
    )


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_pods_are_unprivileged_and_refer_to_what_exists(overlay):
    names = {(document["kind"], document["metadata"]["name"]) for document in built(overlay)}
    assert {document["metadata"].get("namespace", "pairloom") for document in built(overlay)} == {"pairloom"}
    assert ("NetworkPolicy", "pairloom-inside-only") in names and containers(overlay)
    for pod in pods(built(overlay)):
        assert pod["securityContext"]["runAsNonRoot"] and not pod["automountServiceAccountToken"]
        for volume in pod.get("volumes", []):
            settings, claim = volume.get("configMap"), volume.get("persistentVolumeClaim")
            assert not settings or ("ConfigMap", settings["name"]) in names
            assert not claim or ("PersistentVolumeClaim", claim["claimName"]) in names
        for container in pod["containers"]:
            assert f"FROM runtime AS {container['image'].removeprefix('pairloom:')}\n" in DOCKERFILE
            assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
            assert {("Service", host) for host in re.findall(r"tcp://([\w-]+)", str(container))} <= names


@pytest.mark.parametrize("hardware", ["cpu", "gpu", "tpu", "tpu-slice"])
def test_kuberay_accepts_the_cluster_and_the_job(hardware, real_data):
    for overlay, kind in ((f"ray-{hardware}", "RayCluster"), (f"job-{hardware}", "RayJob")):
        schema = json.loads((real_data / f"kuberay/{kind.lower()}_v1.json").read_text())
        jsonschema.Draft4Validator(closed(schema)).validate(one(overlay, kind))


@pytest.mark.parametrize(
    ("hardware", "device"), [("cpu", "cpu"), ("gpu", "cuda"), ("tpu", "xla"), ("tpu-slice", "xla")]
)
def test_each_cluster_has_room_for_its_job_in_separate_groups(hardware, device):
    job, cluster = one(f"job-{hardware}", "RayJob")["spec"], one(f"ray-{hardware}", "RayCluster")["spec"]
    assert job["rayClusterSpec"] == cluster and cluster["rayVersion"] == version("ray")
    command = parser().parse_args(shlex.split(job["entrypoint"])[1:])
    config = yaml.safe_load(one(f"job-{hardware}", "ConfigMap")["data"][Path(command.config).name])
    nodes = []
    for group in cluster["workerGroupSpecs"]:
        limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
        names = {"cpu": "CPU", "nvidia.com/gpu": "GPU", "google.com/tpu": "TPU"}
        # KubeRay puts this into a shell command.
        (custom,) = shlex.split(group["rayStartParams"]["resources"])
        resources = {names[name]: int(limits[name]) for name in names.keys() & limits} | json.loads(custom)
        # As Ray labels a TPU host on GKE.
        topology = group["template"]["spec"].get("nodeSelector", {}).get("cloud.google.com/gke-tpu-topology")
        for replica in range(group["replicas"]):
            labels = {"tpu-slice-name": str(replica), "tpu-topology": topology, "accelerator-type": "TPU-V5LITEPOD"}
            node = Node("", resources, [], {f"ray.io/{key}": labels[key] for key in labels})
            nodes += [node] * group.get("numOfHosts", 1)
    settings = resolve(TrainSettings, recipe_settings(command.recipe), config)
    allocation = allocate(settings, [node.resources for node in nodes], own_cluster=False)
    if device == "xla":
        assert slice_for(settings.workers, nodes) == {"tpu": None, "tpu-slice": ("4x4", "TPU-V5LITEPOD")}[hardware]
    assert (allocation.device, allocation.trainer["trainer"], allocation.scorer["scorer"]) == (device, 1, 1)
    assert allocation.trainer["CPU"] == 8


def test_a_dask_worker_may_use_all_of_its_pods_memory_on_a_node_of_any_size():
    pytest.importorskip("distributed")
    from dask.utils import parse_bytes
    from distributed.cli.dask_worker import main
    from distributed.worker_memory import parse_memory_limit

    worker = containers("curation")["worker"]
    options, limit = main.make_context("worker", worker["args"][2:]).params, worker["resources"]["limits"]["memory"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("distributed.system.MEMORY_LIMIT", parse_bytes(limit))
        taken = parse_memory_limit(options["memory_limit"], options["nthreads"], 16, logger=logging.getLogger())
    assert taken == parse_bytes(limit)


def test_kuberays_operator_may_reach_a_job_and_other_namespaces_may_not():
    (rule,) = one("job-gpu", "NetworkPolicy")["spec"]["ingress"]
    inside, outside = rule["from"]
    (namespaces,) = outside["namespaceSelector"]["matchExpressions"]
    assert inside == {"podSelector": {}} and "ports" not in rule
    assert namespaces == {
        "key": "kubernetes.io/metadata.name",
        "operator": "In",
        "values": ["ray-system", "kuberay-system"],
    }


def test_the_dataset_that_the_job_selects_from_is_curated_with_embeddings():
    curate = parser().parse_args(containers("curation")["curate"]["args"][1:])
    train = parser().parse_args(shlex.split(one("job-gpu", "RayJob")["spec"]["entrypoint"])[1:])
    assert resolve(TrainSettings, recipe_settings(train.recipe)).selection.uses_cache
    assert curate.out == train.dataset and curate.embed


def test_the_manifests_commands_curate_on_dask_and_serve(tmp_path, small_default_models):
    pytest.importorskip("distributed")
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        dask, http = (str(free.getsockname()[1]) for free in (first, second))
    (data := tmp_path / "data/incoming").mkdir(parents=True)
    drawing.write_table(data / "a.parquet", drawing.rows(range(4)))
    here = {"0.0.0.0": "127.0.0.1", "pairloom-dask": "127.0.0.1", "8786": dask, "8470": http, "/data": str(data.parent)}
    found = containers("curation") | containers("service")

    def command(name):
        pattern = rf"({'|'.join(map(re.escape, here))})\b"
        program, *words = (re.sub(pattern, lambda match: here[match[0]], word) for word in found[name]["args"])
        return [Path(sys.executable).with_name(program), *words]

    def answers(probe):
        try:
            return httpx.get(f"http://127.0.0.1:{http}{probe['httpGet']['path']}", trust_env=False).is_success
        except httpx.TransportError:
            return False

    with ExitStack() as stack:
        for name, extra in (
            ("scheduler", []),
            ("worker", ["--host=127.0.0.1"]),
            ("service", [f"--home={tmp_path}/home"]),
        ):
            stack.callback(stack.enter_context(subprocess.Popen([*command(name), *extra], cwd=tmp_path)).terminate)
        subprocess.run(command("curate"), check=True)
        assert len(pairloom.open_dataset(data.parent / "datasets/web").embeddings()) == 4
        assert wait_for(
            lambda: all(answers(probe) for name, probe in found["service"].items() if name.endswith("Probe"))
        )
        *_, finding = examine(data, models=[], scheduler=f"tcp://127.0.0.1:{dask}")
        assert finding[:3] == ("Dask cluster", "ok", "1 worker thread(s), which see 1 location(s)")


def test_compose_runs_the_same_commands_and_publishes_only_the_service():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    for name, container in containers("service").items():
        assert services[name]["command"] == [word.replace("pairloom-dask", "scheduler") for word in container["args"]]
    assert [service["ports"] for service in services.values() if "ports" in service] == [["127.0.0.1:8470:8470"]]


def test_the_image_has_what_the_package_needs_and_is_not_root():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(re.findall(r"(?:--extra |'\.\[)(\w+)", DOCKERFILE)) <= project["optional-dependencies"].keys()
    copied = set(re.findall(r"^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.MULTILINE))
    linked = {path.resolve().name for path in (ROOT / "pairloom").iterdir() if path.is_symlink()}
    assert {*linked, "pairloom", project["readme"], *project["license-files"], "uv.lock"} <= copied
    assert re.findall(r"^USER (.*)", DOCKERFILE, re.MULTILINE) == ["1000:1000"]


def test_the_airflow_examples_commands_parse():
    statements = ast.parse((DEPLOY / "airflow/weekly.py").read_text()).body
    (commands,) = (ast.literal_eval(line.value) for line in statements if isinstance(line, ast.Assign))
    for name, command in commands.items():
        assert parser().parse_args(shlex.split(re.sub("{{.*?}}", "2030-01-07", command))[1:]).command.__name__ == name
