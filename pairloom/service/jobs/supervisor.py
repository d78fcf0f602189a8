"""The process that runs one job's command and records how it ended, whether or not the service is up."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import yaml

from pairloom.curation.core import roots
from pairloom.curation.core.errors import UsageError
from pairloom.curation.core.progress import say
from pairloom.service.jobs.folder import JobFolder, Outcome

# Training first stores a checkpoint, of many gigabytes perhaps.
_SECONDS_TO_STOP, _SECONDS_TO_STOP_TRAINING = 30, 300
_PROMPT, _FAILURE = "$ pairloom ", "pairloom: "


def supervise(folder: JobFolder, lock: int) -> Outcome:
    try:
        assignment = folder.assignment()
        # Checked again, because links, stored settings and the policy may have changed while the job waited.
        spec = assignment.spec.admitted(assignment.policy)
    except Exception as error:
        # Each object store has errors of its own. Without an outcome, the job would count as interrupted.
        say(f"{_FAILURE}{' '.join(str(error).split())}")
        status = 2 if isinstance(error, UsageError) else 1
        return Outcome(exit_code=status, message=_cause(status, folder))
    arguments = spec.arguments(assignment.policy)
    if settings := spec.file_settings(assignment.policy):
        config = folder.path / "settings.yaml"
        config.write_text(yaml.safe_dump(settings))
        arguments.insert(0, f"--config={config}")
    say(f"{_PROMPT}{shlex.join([spec.kind, *arguments])}")
    # A model's name is first tried as a path, so the job's empty working folder is a root too.
    limit = json.dumps([*assignment.policy.roots, str(folder.work)])
    with folder.output.open("wb") as output:
        command = subprocess.Popen(
            [sys.executable, "-P", "-m", "pairloom", spec.kind, *arguments],
            cwd=folder.work,
            env=os.environ | {roots.VARIABLE: limit, "PAIRLOOM_PROGRESS_SECONDS": "2"},
            stdout=output,
            # It shares the lock, so the job counts as running even if this process is killed.
            pass_fds=[lock],
            process_group=0,
        )
    status = _wait(command, folder, _SECONDS_TO_STOP_TRAINING if spec.kind == "train" else _SECONDS_TO_STOP)
    return Outcome(exit_code=status, message=_cause(status, folder) if status else None)


def _wait(command: subprocess.Popen, folder: JobFolder, seconds_to_stop: float) -> int:
    deadline = None
    while True:
        with suppress(subprocess.TimeoutExpired):
            return command.wait(0.25)
        if deadline is None and folder.is_cancelled():
            command.send_signal(signal.SIGINT)
            deadline = time.monotonic() + seconds_to_stop
        elif deadline and time.monotonic() > deadline:
            os.killpg(command.pid, signal.SIGKILL)


def _cause(status: int, folder: JobFolder) -> str:
    if status < 0:
        return f"ended by signal {-status}" + "; if memory ran out, use fewer workers" * (status == -signal.SIGKILL)
    # The log also holds the tries before this one.
    this_try = folder.read_log().text.rpartition(f"\n{_PROMPT}")[2]
    lines = [line for line in this_try.splitlines() if line.startswith(_FAILURE)]
    return lines[-1].removeprefix(_FAILURE).replace("\0", "") if lines else f"ended with status {status}"


if __name__ == "__main__":
    # A service that a shell started in the background ignores SIGINT, and the command would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    job = JobFolder(Path(sys.argv[1]))
    job.record(supervise(job, int(sys.argv[2])))
