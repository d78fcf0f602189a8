"""Starts the process that drives Ray, and follows the run until it ends.

Ray is kept on loopback by environment variables that it reads on import, and takes over signals and logging. In a
process of its own, none of that touches the caller's program.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress

from pydantic import BaseModel

from pairloom.curation.core.children import start_module
from pairloom.curation.core.errors import PairloomError, Stopped, UsageError
from pairloom.curation.core.progress import progress_bar, say
from pairloom.curation.core.store import Store
from pairloom.trainer.config.settings import TrainSettings
from pairloom.trainer.distributed.cluster.signals import Signals
from pairloom.trainer.runs.logs import last_metrics
from pairloom.trainer.runs.requests import RAY_FOLDER, CheckpointRequest, ask, is_listening
from pairloom.trainer.runs.run import Run

RAY_LOG = "ray.log"
USAGE_STATUS = 2
_NOTICES = f"{RAY_FOLDER}/notices"
NO_TELEMETRY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
OWN_CLUSTER = {
    # Despite its name, this keeps Ray on 127.0.0.1 on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    # No actor of a run can use the workers that Ray would start ahead, one for each core.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # At Ray's own 15, any other program on the machine would bring the training to a crawl.
    "RAY_worker_niceness": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
}
_LONGEST_PAUSE_SECONDS, _ASK_AGAIN_SECONDS = 30, 10


class Launch(BaseModel, frozen=True):
    """One attempt to bring a run to its end."""

    run: str
    dataset: str
    settings: TrainSettings
    address: str | None

    def tell(self, message: str) -> None:
        """From any process of the cluster to the user, who does not see what Ray prints."""
        say(message)
        with suppress(OSError):
            Store(self.run).write_note(f"{_NOTICES}/{time.time_ns()}", message)


def launch_and_follow(run: Run, launch: Launch) -> None:
    run.store.remove(RAY_FOLDER)
    say(f"Joining Ray at {launch.address}." if launch.address else "Starting Ray.")
    signals = Signals()
    with tempfile.TemporaryFile() as log:
        driver = start_module(
            "pairloom.trainer.distributed.cluster.driver",
            [launch.model_dump_json()],
            NO_TELEMETRY | ({} if launch.address else OWN_CLUSTER),
            stdout=subprocess.PIPE,
            stderr=log,
            # Ctrl-C reaches us alone; closing the driver's input then stops it in good order.
            start_new_session=True,
        )
        try:
            with signals:
                _follow(run, driver, launch.settings.steps, signals)
                _save_and_stop(run, driver, signals)
        finally:
            failure, _ = driver.communicate()
            log.seek(0)
            with suppress(OSError):
                run.store.write(RAY_LOG, log.read())
    if driver.returncode and failure:
        raise (UsageError if driver.returncode == USAGE_STATUS else PairloomError)(failure.decode())
    if signals.first:
        raise Stopped(f"step {run.step:,}" if run.step else "the start", signals.first)
    if run.step < launch.settings.steps:
        raise PairloomError(
            f"training stopped before its end (status {driver.returncode}; see {run.store.url(RAY_LOG)}); "
            f"the same command goes on from step {run.step:,}"
        )


def _follow(run: Run, driver: subprocess.Popen, steps: int, signals: Signals) -> None:
    started = time.monotonic()
    with progress_bar("Training", steps, "steps", initial=run.step) as bar:
        while driver.poll() is None and not signals.first:
            # Each look lists the log, which in a long run has thousands of files.
            pause = min(_LONGEST_PAUSE_SECONDS, max(1, (time.monotonic() - started) / 1000))
            _wait(pause, lambda: driver.poll() is not None or bool(signals.first))
            # A store that is out of reach for a moment is no reason to stop the training.
            with suppress(Exception):
                for notice in run.store.names(_NOTICES):
                    say(run.store.read(notice).decode())
                    run.store.remove(notice)
                if (latest := last_metrics(run.store)) and latest["step"] != bar.n:
                    bar.set_postfix(loss=f"{latest['loss']:.3f}", refresh=False)
                    bar.update(latest["step"] - bar.n)


def _save_and_stop(run: Run, driver: subprocess.Popen, signals: Signals) -> None:
    def is_over() -> bool:
        return driver.poll() is not None or signals.insists

    if is_over() or not is_listening(run.store):
        return
    say("Stopping after this step, with a checkpoint. Press Ctrl-C again to stop without one.")
    # Again and again, since the trainer that took the request up may be lost and replaced.
    while not is_over() and ask(run.store, CheckpointRequest.STOP, is_over):
        _wait(_ASK_AGAIN_SECONDS, is_over)


def _wait(seconds: float, is_over: Callable[[], bool]) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and not is_over():
        time.sleep(0.05)
