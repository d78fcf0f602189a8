"""The process that starts or joins Ray and runs Ray Train. `launch` gives it its environment."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import loky
import ray

from pairloom.curation.children import exit_with_parent
from pairloom.curation.errors import PairloomError, UsageError
from pairloom.trainer.cluster.launch import Launch
from pairloom.trainer.cluster.resources import allocate
from pairloom.trainer.cluster.supervision import fit

# Ray asks the cloud's metadata service about the machine unless this file is in the home folder.
_NO_PROBE = "ray_bootstrap_config.yaml"
# The parent reads only once this process has ended, so a message must fit in the pipe.
_LONGEST_MESSAGE = 1000


def drive(launch: Launch, scratch: Path) -> None:
    if launch.address:
        _join(launch.address)
    else:
        _start_on_loopback(launch, scratch)
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    fit(launch, allocate(launch.settings, nodes, own_cluster=not launch.address))


def _join(address: str) -> None:
    try:
        ray.init(address=address)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise PairloomError(f"cannot join the Ray cluster at {address}: {' '.join(str(error).split())}") from None


def _start_on_loopback(launch: Launch, scratch: Path) -> None:
    # A stand-in home, in which caches and credentials are still found.
    home, real_home = scratch / "home", Path.home()
    home.mkdir()
    (home / _NO_PROBE).write_text("{}")
    for entry in real_home.glob("*"):
        if entry.name not in (_NO_PROBE, ".ray"):
            (home / entry.name).symlink_to(entry)
    os.environ["HOME"] = str(home)
    settings = launch.settings
    # One machine takes any number of processes; they then share its cores.
    each = settings.cpus or 1
    cpus = max(
        loky.cpu_count(), settings.workers * each + settings.selection.scorers * (settings.selection.cpus or each)
    )
    ray.init(address="local", num_cpus=cpus, include_dashboard=False, _temp_dir=str(scratch))


def main() -> None:
    launch = Launch.model_validate_json(sys.argv[1])
    # Standard output tells the parent of a failure, even on a full disk. All that Ray prints goes to its log.
    to_parent = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # Ray's sockets live here, and a socket's path must be short.
    scratch = Path(tempfile.mkdtemp(prefix="pairloom-", dir="/tmp"))

    def clean_up() -> None:
        ray.shutdown()
        shutil.rmtree(scratch, ignore_errors=True)

    exit_with_parent(clean_up)
    try:
        drive(launch, scratch)
    except (PairloomError, OSError) as error:
        os.write(to_parent, json.dumps([isinstance(error, UsageError), str(error)[:_LONGEST_MESSAGE]]).encode())
    finally:
        clean_up()


if __name__ == "__main__":
    main()
