"""Where a host's model servers listen, and how the first worker that needs one starts it."""

import fcntl
import hashlib
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from typing import Self

from pairloom.curation.core.errors import PairloomError

CPU = "cpu"
_SERVER = "pairloom.curation.models.serving.server"
_CHANGE_RESULTS = ("ATEN_", "CUDA_DEVICE_", "MKL_ENABLE_", "NVIDIA_TF32_", "ONEDNN_")
# The workers' requests fill the cores, and a process that has started OpenMP's threads cannot fork.
_ENVIRONMENT = {"TOKENIZERS_PARALLELISM": "false"} | dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)


@dataclass(frozen=True)
class Address:
    folder: Path
    name: str
    accelerator: str
    """As CUDA_VISIBLE_DEVICES names it, or CPU."""

    @classmethod
    def of(cls, accelerator: str) -> Self:
        """Workers share a server if they have the same code, and the same share of the same machine."""
        group = Path("/proc/self/cgroup")
        share = group.exists() and group.read_text(), accelerator == CPU and sorted(os.sched_getaffinity(0))
        switches = [item for item in sorted(os.environ.items()) if item[0].startswith(_CHANGE_RESULTS)]
        facts = socket.gethostname(), accelerator, share, sys.prefix, __file__, switches
        folder = Path(tempfile.gettempdir(), f"pairloom-models-{os.getuid()}")
        return cls(folder, hashlib.sha256(repr(facts).encode()).hexdigest()[:16], accelerator)

    @property
    def log(self) -> Path:
        return self.folder / f"{self.name}.log"

    def connect(self) -> socket.socket:
        """Starts the server if there is none. The socket listens before the server runs, so nobody has to poll."""
        with self._locked() as path:
            with suppress(FileNotFoundError, ConnectionRefusedError):
                return _connected(path)
            Path(path).unlink(missing_ok=True)
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(path)
                listener.listen(socket.SOMAXCONN)
                connection = _connected(path)
                self._start(listener)
            return connection

    def give_up(self, listener: socket.socket) -> bool:
        """For the server, when it has no workers. False if one has just come."""
        with self._locked() as path:
            if wait([listener], 0):
                return False
            listener.close()
            for file in (Path(path), self.log):
                file.unlink(missing_ok=True)
            return True

    def _start(self, listener: socket.socket) -> None:
        visible = "" if self.accelerator == CPU else self.accelerator
        own = {"CUDA_VISIBLE_DEVICES": visible, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        arguments = [str(listener.fileno()), str(self.folder), self.name, self.accelerator]
        # It outlives this worker if others need it, so it shares neither its terminal nor its pipes.
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-X", "faulthandler", "-m", _SERVER, *arguments],
                env=os.environ | _ENVIRONMENT | own,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        threading.Thread(target=process.wait, daemon=True).start()

    @contextmanager
    def _locked(self) -> Iterator[str]:
        """Gives the socket's path by way of the open folder, because such a path may have only 107 bytes."""
        refusal = PairloomError(f"{self.folder} must be a folder that only you can use: remove it, or set TMPDIR")
        with suppress(FileExistsError):
            self.folder.mkdir(0o700)
        try:
            folder = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except OSError as error:
            raise refusal from error
        try:
            if (status := os.fstat(folder)).st_uid != os.getuid() or status.st_mode & 0o077:
                raise refusal
            with open(self.folder / "lock", "ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield f"/proc/self/fd/{folder}/{self.name}"
        finally:
            os.close(folder)


def _connected(path: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(path)
    except OSError:
        connection.close()
        raise
    return connection
