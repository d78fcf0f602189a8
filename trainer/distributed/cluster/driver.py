"""The process that starts or joins Ray and runs Ray Train. `launch` gives it its environment."""

import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import loky
import ray

from pairloom.curation.core.children import exit_with_parent
from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.trainer.distributed.cluster.inspection import living_nodes
from pairloom.trainer.distributed.cluster.launch import USAGE_STATUS, Launch
from pairloom.trainer.distributed.cluster.ray_train import fit
from pairloom.trainer.distributed.cluster.resources import allocate, slice_for, usable_resources

# Ray asks the cloud's metadata service about the machine unless this file is in the home folder.
_NO_PROBE = "ray_bootstrap_config.yaml"
# The parent reads only once this process has ended, so a message must fit in the pipe.
_LONGEST_MESSAGE = 1000
_JOIN_SECONDS = 30


def drive(launch: Launch, scratch: Path, give_up: Callable[[Exception], None]) -> None:
    if launch.address:
        _join(launch.address, give_up)
    else:
        _start_on_loopback(launch, scratch)
    settings, nodes = launch.settings, list(living_nodes().values())
    allocation = allocate(settings, usable_resources(settings, nodes, launch.tell), own_cluster=not launch.address)
    fit(launch, allocation, slice_for(settings.workers, nodes) if "TPU" in allocation.trainer else None)


def _join(address: str, give_up: Callable[[Exception], None]) -> None:
    def failure(cause: object) -> PairloomError:
        return PairloomError(f"cannot join the Ray cluster at {address}: {' '.join(str(cause).split())}")

    # Ray would try for many minutes, and cannot be interrupted.
    timer = threading.Timer(_JOIN_SECONDS, give_up, [failure(f"no answer in {_JOIN_SECONDS} s")])
    timer.start()
    try:
        ray.init(address=address)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise failure(error) from None
    finally:
        timer.cancel()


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
        loky.cpu_count(), settings.workers * each + settings.selection.actors * (settings.selection.cpus or each)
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

    def end(error: Exception | None) -> None:
        if error:
            os.write(to_parent, str(error)[:_LONGEST_MESSAGE].encode(errors="replace"))
        clean_up()
        sys.stdout.flush()
        # The user need not wait while Python takes its modules apart.
        os._exit(USAGE_STATUS if isinstance(error, UsageError) else bool(error))

    exit_with_parent(clean_up)
    try:
        drive(launch, scratch, give_up=end)
        end(None)
    except (PairloomError, OSError) as error:
        end(error)
    finally:
        clean_up()


if __name__ == "__main__":
    main()
