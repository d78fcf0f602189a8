"""The files through which the service and a job's supervisor talk, so that either can outlive the other."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pairloom.curation.core.presence import is_present
from pairloom.service.jobs.specs import Spec
from pairloom.service.policy import Policy
from pairloom.service.state.home import DATABASE_VARIABLE, try_lock, write_private

LOG_BYTES = 64 << 10
_PROGRESS = re.compile(r"^(?P<stage>[^:\r\n]+): (?P<done>\d+)/(?P<total>\d+) \[[\d:]+<(?P<left>[\d:?]+)", re.MULTILINE)


class Assignment(BaseModel, frozen=True):
    spec: Spec
    policy: Policy


class Outcome(BaseModel, frozen=True):
    exit_code: int | None
    message: str | None


class Progress(BaseModel, frozen=True):
    stage: str
    done: int
    total: int
    left: str


class LogPiece(BaseModel, frozen=True):
    text: str
    offset: int
    """Where the next piece starts."""


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.log, self.output, self.work = path / "log.txt", path / "output.txt", path / "work"
        self._assignment, self._outcome = path / "order.json", path / "outcome.json"
        self._lock, self._cancel = path / "lock", path / "cancel"

    def prepare(self, spec: dict[str, Any], policy: Policy) -> None:
        """Writes the assignment unchecked: the supervisor checks it, so that a bad spec fails only its own job."""
        self.work.mkdir(parents=True, exist_ok=True)
        for stale in (self._outcome, self._cancel, self.output):
            stale.unlink(missing_ok=True)
        write_private(self._assignment, json.dumps({"spec": spec, "policy": policy.model_dump()}))

    def launch(self) -> subprocess.Popen | None:
        """Starts the supervisor, which inherits the lock, so that a live job never looks dead."""
        if not (lock := try_lock(self._lock)):
            return None
        command = [sys.executable, "-P", "-m", "pairloom.service.jobs.supervisor", str(self.path), str(lock.fileno())]
        with lock, self.log.open("ab") as log:
            return subprocess.Popen(
                command,
                # A job has no use for the database's password.
                env={
                    name: value for name, value in os.environ.items() if name not in (DATABASE_VARIABLE, "PGPASSWORD")
                },
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )

    def is_running(self) -> bool:
        if not is_present(self.path):
            return False
        if lock := try_lock(self._lock):
            lock.close()
        return not lock

    def assignment(self) -> Assignment:
        return Assignment.model_validate_json(self._assignment.read_bytes())

    def record(self, outcome: Outcome) -> None:
        write_private(self._outcome, outcome.model_dump_json())

    def outcome(self) -> Outcome | None:
        return Outcome.model_validate_json(self._outcome.read_bytes()) if is_present(self._outcome) else None

    def cancel(self) -> None:
        self._cancel.touch()

    def is_cancelled(self) -> bool:
        return is_present(self._cancel)

    def result(self) -> str:
        return _piece(self.output, 0, LOG_BYTES).text

    def read_log(self, offset: int | None = None, size: int = LOG_BYTES) -> LogPiece:
        """Without an offset, gives the end of the log."""
        return _piece(self.log, offset, size)

    def progress(self) -> Progress | None:
        found = list(_PROGRESS.finditer(self.read_log(size=1024).text))
        return Progress.model_validate(found[-1].groupdict()) if found else None


def _piece(path: Path, offset: int | None, size: int) -> LogPiece:
    """Reads whole lines where it can, so that no character is cut in two."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        end = file.seek(0, 2)
        start = file.seek(max(0, end - size) if offset is None else min(offset, end))
        content = file.read(size)
        if offset is not None and start + len(content) < end:
            content = content[: content.rfind(b"\n") + 1] or content
        shown = content.partition(b"\n")[2] if offset is None and start else content
        return LogPiece(text=shown.decode(errors="replace").replace("\r", ""), offset=start + len(content))
    return LogPiece(text="", offset=0)
