"""Times one call through the command line, Python and HTTP, and beside its peers."""

import json
import os
import re
import shutil
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any

from benchmarks.timing import PAIRLOOM, measure
from pairloom.service.state.home import HomeFolder

Command = Sequence[str | Path]
HOME = Path("home")
OUT = Path("written/out")
"""What a call writes. It is new for each interface."""
_REPEATED_UNDER_SECONDS = 120


class Service:
    def __init__(self, url: str, token: str) -> None:
        self._url, self._headers = url, {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def ask(self, path: str, body: Any = None) -> Any:
        request = urllib.request.Request(f"{self._url}/api/{path}", body and json.dumps(body).encode(), self._headers)
        with urllib.request.urlopen(request) as response:
            return json.load(response)

    def read(self, dataset: Path, path: str) -> None:
        self.ask(f"datasets/{self.ask('datasets', {'location': str(dataset)})['id']}{path}")

    def finish(self, step: dict[str, Any]) -> None:
        (job,) = self.ask("jobs", {"steps": [step]})
        while not job["finished"]:
            time.sleep(0.1)
            job = self.ask(f"jobs/{job['id']}")
        if job["state"] != "succeeded":
            raise RuntimeError(job)


@contextmanager
def service() -> Iterator[Service]:
    shutil.rmtree(HOME, ignore_errors=True)
    roots = [f"--root={Path.cwd() / name}" for name in ("written", "inputs")]
    command = [PAIRLOOM, "serve", "--port=0", f"--home={HOME}", *roots, "--set=fetch.allow_private=true"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            url = re.findall(r"http://[\d.:]+", server.stdout.readline())[0]
            yield Service(url, HomeFolder(HOME).token_file.read_text().strip())
        finally:
            server.terminate()


@dataclass
class Call:
    words: Command
    python: Callable[[], object] | None = None
    http: Callable[[Service], object] | None = None
    peers: dict[str, Sequence[Command]] = field(default_factory=dict)
    """For each peer, the commands that do the same work."""
    changes: Path | None = None
    """A dataset that OUT starts as a copy of."""
    outcome: Callable[[], str] | None = None
    """Says what is in OUT, to show that each contender did the work."""

    def timings(self, running: Service) -> dict[str, Any]:
        """Seconds for each interface and each peer, and the command line's peak memory."""
        found = self._side_by_side()
        # Whoever comes first may meet cold caches, which weighs on a short run.
        if self.peers and found["cli"] + sum(found["peers"].values()) < _REPEATED_UNDER_SECONDS:
            again = self._side_by_side()
            peers = {peer: min(seconds, again["peers"][peer]) for peer, seconds in found["peers"].items()}
            found = min(found, again, key=itemgetter("cli")) | {"peers": peers}
        for interface, call in {"python": self.python, "http": self.http and (lambda: self.http(running))}.items():
            if call:
                self._reset()
                started = time.monotonic()
                call()
                found[interface] = time.monotonic() - started
        return found

    def _side_by_side(self) -> dict[str, Any]:
        self._reset()
        cost = measure([PAIRLOOM, *self.words], Path("last.log"))
        found: dict[str, Any] = {"cli": cost.wall, "bytes": cost.peak_bytes, "other_cpu": cost.other_cpu, "peers": {}}
        self._tell("pairloom")
        for peer, commands in self.peers.items():
            self._reset()
            found["peers"][peer] = sum(measure(command, Path("last.log")).wall for command in commands)
            self._tell(peer)
        return found

    def _tell(self, contender: str) -> None:
        if self.outcome:
            print(f"  {contender}: {self.outcome()}", flush=True)

    def _reset(self) -> None:
        shutil.rmtree(OUT, ignore_errors=True)
        if self.changes:
            # A dataset's files are replaced, and never written to.
            shutil.copytree(self.changes, OUT, copy_function=os.link)
        os.sync()
