"""The process that starts or joins Ray and runs Ray Train. `launch` gives it its environment."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import loky
import ray

from pairloom.curation.children import exit_with_parent
from pairloom.curation.errors import PairloomError
from pairloom.curation.storage import Store
from pairloom.trainer.cluster.launch import Launch
from pairloom.trainer.cluster.resources import Allocation, allocate

# Ray asks the cloud's metadata service about the machine unless this file is in the home folder.
_NO_PROBE = "ray_bootstrap_config.yaml"


def drive(launch: Launch, scratch: Path) -> None:
    if launch.address:
        _join(launch.address)
    else:
        _start_on_loopback(launch, scratch)
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    _fit(launch, allocate(launch.settings, nodes, own_cluster=not launch.address))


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


def _fit(launch: Launch, allocation: Allocation) -> None:
    from pyarrow.fs import FSSpecHandler, PyFileSystem
    from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    def train_on_worker() -> None:
        from pairloom.trainer.cluster.worker import work

        work(launch, allocation)

    # Not TorchTrainer, whose rendezvous listens on every interface.
    class Trainer(DataParallelTrainer):
        def _create_default_callbacks(self) -> list[object]:
            # A cluster that ends with the run needs no cleaner, which would poll a dashboard that is not there.
            unwanted = () if launch.address else PlacementGroupCleanerCallback
            return [callback for callback in super()._create_default_callbacks() if not isinstance(callback, unwanted)]

    store = Store(launch.run)
    trainer = Trainer(
        train_on_worker,
        scaling_config=ScalingConfig(
            num_workers=launch.settings.workers,
            use_gpu=allocation.device == "cuda",
            resources_per_worker=allocation.trainer,
        ),
        run_config=RunConfig(
            name="train",
            storage_path=store.path("ray"),
            storage_filesystem=None if store.is_local else PyFileSystem(FSSpecHandler(store.fs)),
            failure_config=FailureConfig(max_failures=launch.settings.restarts),
        ),
    )
    try:
        trainer.fit()
    except TrainingFailedError as error:
        print(error, file=sys.stderr)
        cause = str(error).strip().splitlines()[-1]
        attempts = launch.settings.restarts + 1
        raise PairloomError(f"training failed {attempts} times: {cause} (see {store.url('ray.log')})") from None


def main() -> None:
    launch = Launch.model_validate_json(sys.argv[1])
    # Ray's sockets live here, and a socket's path must be short.
    scratch = Path(tempfile.mkdtemp(prefix="pairloom-", dir="/tmp"))

    def clean_up() -> None:
        ray.shutdown()
        shutil.rmtree(scratch, ignore_errors=True)

    exit_with_parent(clean_up)
    try:
        drive(launch, scratch)
    except PairloomError as error:
        launch.record_failure(error)
    finally:
        clean_up()


if __name__ == "__main__":
    main()
