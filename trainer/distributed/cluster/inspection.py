"""What each node of a Ray cluster has. For `pairloom doctor`, as in training, Ray gets a process of its own."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from pairloom.curation.core.children import exit_with_parent, start_module
from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.trainer.distributed.cluster.launch import NO_TELEMETRY
from pairloom.trainer.distributed.cluster.resources import ACCELERATORS, Node

_WAIT_SECONDS = 60


def inspect_cluster(address: str, files: list[str]) -> list[tuple[Node, str | None]]:
    """Each node, and why it cannot work with this machine on these files, if it cannot."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        with start_module(__name__, [address, *files], NO_TELEMETRY, stdout=output, stderr=errors) as child:
            try:
                child.wait(_WAIT_SECONDS)
            except subprocess.TimeoutExpired:
                child.kill()
                raise PairloomError(f"no answer from {address} in {_WAIT_SECONDS} s") from None
        answer = errors if child.returncode else output
        answer.seek(0)
        last_line = answer.read().strip().rpartition("\n")[2]
    if child.returncode:
        raise PairloomError(last_line)
    return [(Node(*node), objection) for node, objection in json.loads(last_line)]


def living_nodes() -> dict[str, Node]:
    """By id, of the cluster that this process has joined. Each node that has an accelerator is asked to use it."""
    import ray

    def unusable() -> list[str]:
        from pairloom.curation.models.devices import available_kind

        found = []
        for name, device in ACCELERATORS.items():
            try:
                available_kind(device)
            except UsageError:
                found.append(name)
        return found

    nodes = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
    asked = [key for key, node in nodes.items() if ACCELERATORS.keys() & node["Resources"].keys()]
    answers = dict(zip(asked, _on_each(asked, unusable), strict=True))
    return {
        key: Node(node["NodeManagerHostname"], node["Resources"], answers.get(key, []), node["Labels"])
        for key, node in nodes.items()
    }


def _on_each(node_ids: list[str], question: Callable[[], Any]) -> list[Any]:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # Its process ends with the call, and keeps no library in memory.
    task = ray.remote(num_cpus=0, max_calls=1)(question)
    places = (NodeAffinitySchedulingStrategy(node_id, soft=False) for node_id in node_ids)
    return ray.get([task.options(scheduling_strategy=place).remote() for place in places])


def _findings(address: str, files: list[str]) -> list[tuple[Node, str | None]]:
    import ray

    ray.init(address=address, log_to_driver=False)
    ours = version("pairloom")

    def objection() -> str | None:
        import fsspec

        try:
            if (theirs := version("pairloom")) != ours:
                return f"it has pairloom {theirs}, and this machine {ours}"
            for url in files:
                file_system, path = fsspec.url_to_fs(url)
                if not file_system.exists(path):
                    return f"it does not see the same files in {url.rsplit('/', 2)[0]}"
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        return None

    nodes = living_nodes()
    return list(zip(nodes.values(), _on_each(list(nodes), objection), strict=True))


if __name__ == "__main__":
    exit_with_parent()
    print(json.dumps(_findings(sys.argv[1], sys.argv[2:])))
