"""Starts the process that drives Ray, and follows the run until it ends.

Ray is kept on loopback by environment variables that it reads on import, and takes over signals and logging. In a
process of its own, none of that touches the caller's program.
"""

import subprocess
import sys
import tempfile
import uuid
from contextlib import suppress
from typing import Self

from pydantic import BaseModel

from pairloom.curation.children import start_module
from pairloom.curation.errors import PairloomError, UsageError
from pairloom.curation.progress import progress_bar
from pairloom.curation.storage import Store
from pairloom.trainer.logs import last_metrics
from pairloom.trainer.runs import Run
from pairloom.trainer.settings import TrainSettings

_RAY_LOG = "ray.log"
NO_TELEMETRY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
OWN_CLUSTER = {
    # Despite its name, this keeps Ray on 127.0.0.1 on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}


class Launch(BaseModel, frozen=True):
    """One attempt to bring a run to its end."""

    id: str
    run: str
    dataset: str
    settings: TrainSettings
    address: str | None

    @classmethod
    def of(cls, run: Run, dataset: str, settings: TrainSettings, address: str | None) -> Self:
        return cls(id=uuid.uuid4().hex, run=run.url, dataset=dataset, settings=settings, address=address)

    def record_failure(self, error: Exception) -> None:
        """For errors that trying again would only repeat."""
        Store(self.run).write_json(f"ray/{self.id}.failure", [isinstance(error, UsageError), str(error)])

    def failure(self) -> PairloomError | None:
        with suppress(FileNotFoundError):
            is_usage, message = Store(self.run).read_json(f"ray/{self.id}.failure")
            return UsageError(message) if is_usage else PairloomError(message)
        return None


def launch_and_follow(run: Run, launch: Launch) -> None:
    run.announce_to_dataset()
    environment = NO_TELEMETRY | ({} if launch.address else OWN_CLUSTER)
    with tempfile.TemporaryFile() as output:
        driver = start_module(
            "pairloom.trainer.cluster.driver",
            [launch.model_dump_json()],
            environment,
            stdout=output,
            stderr=output,
            # Ctrl-C reaches us alone; closing the driver's input then stops it in good order.
            start_new_session=True,
        )
        try:
            _follow(run, driver, launch.settings.steps)
        finally:
            assert driver.stdin
            driver.stdin.close()
            driver.wait()
        output.seek(0)
        run.store.write(_RAY_LOG, output.read())
    if failure := launch.failure():
        raise failure
    if run.step < launch.settings.steps:
        raise PairloomError(
            f"training stopped before its end (status {driver.returncode}; see {run.store.url(_RAY_LOG)}); "
            f"the same command goes on from step {run.step:,}"
        )


def _follow(run: Run, driver: subprocess.Popen, steps: int) -> None:
    with progress_bar("Training", steps, "steps", initial=run.step) as bar:
        while driver.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                driver.wait(1)
            with suppress(FileNotFoundError):
                if (latest := last_metrics(run.store)) and latest["step"] != bar.n:
                    bar.set_postfix(loss=f"{latest['loss']:.3f}", refresh=False)
                    bar.update(latest["step"] - bar.n)
