"""What each node of a Ray cluster has, for `pairloom doctor`. As in training, Ray gets a process of its own."""

import json
import subprocess
import sys
import tempfile
from importlib.metadata import version
from typing import Any

from pairloom.curation.core.children import exit_with_parent, start_module
from pairloom.curation.core.errors import PairloomError
from pairloom.trainer.distributed.cluster.launch import NO_TELEMETRY

_WAIT_SECONDS = 60


def inspect_cluster(address: str, files: list[str]) -> list[dict[str, Any]]:
    """Each node's resources, and why it cannot work with this machine on these files, if it cannot."""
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
    return json.loads(last_line)


def _nodes(address: str, files: list[str]) -> list[dict[str, Any]]:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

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

    nodes, task = [node for node in ray.nodes() if node["Alive"]], ray.remote(num_cpus=0)(objection)
    places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes)
    objections = ray.get([task.options(scheduling_strategy=place).remote() for place in places])
    return [
        {"name": node["NodeManagerHostname"], "resources": node["Resources"], "objection": found}
        for node, found in zip(nodes, objections, strict=True)
    ]


if __name__ == "__main__":
    exit_with_parent()
    print(json.dumps(_nodes(sys.argv[1], sys.argv[2:])))
