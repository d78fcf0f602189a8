"""Wall time, CPU time and memory of work that may start processes of its own."""

import os
import resource
import shlex
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

CORES = len(os.sched_getaffinity(0))
PAIRLOOM = Path(sys.executable).with_name("pairloom")


def timed(work: Callable[[], Any]) -> dict[str, float]:
    def cpu() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    wall, used = time.monotonic(), cpu()
    work()
    return {"wall": round(time.monotonic() - wall, 1), "cpu": round(cpu() - used, 1)}


class Cost(NamedTuple):
    wall: float
    cpu: float
    other_cpu: float
    """What the server and everything else on the machine used meanwhile."""
    peak_bytes: int
    """Resident memory, summed over all processes."""

    def __str__(self) -> str:
        cpu = f"{self.cpu:.1f} s CPU (others {self.other_cpu:.1f})"
        return f"{self.wall:.1f} s wall, {cpu}, {self.peak_bytes / 1e9:.2f} GB"


def busy_seconds() -> float:
    times = psutil.cpu_times()
    return sum(times) - times.idle - times.iowait


def measure(command: Sequence[str | Path], log: Path) -> Cost:
    start, before, peak = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN), 0
    busy_before = busy_seconds()
    cpu_by_process: dict[int, float] = {}
    with (
        log.open("w") as output,
        psutil.Popen(command, stdout=output, stderr=output) as job,
        ThreadPoolExecutor(1) as threads,
    ):
        # Waiting on the process itself gives its end exactly, however seldom its memory is looked at.
        ending = threads.submit(os.waitid, os.P_PID, job.pid, os.WEXITED | os.WNOWAIT)
        while not wait([ending], min(0.25, 0.02 + (time.monotonic() - start) / 20)).done:
            with suppress(psutil.Error):
                processes = [job, *job.children(recursive=True)]
                peak = max(peak, sum(process.memory_info().rss for process in processes))
                cpu_by_process |= {process.pid: sum(process.cpu_times()[:2]) for process in processes}
    if job.returncode:
        sys.exit(f"{shlex.join(map(str, command))} failed: {log.read_text()[-2000:]}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    # Either count can only be too low: one misses children that nobody waited for, the other their last moments.
    cpu = max(sum(after[:2]) - sum(before[:2]), sum(cpu_by_process.values()))
    return Cost(time.monotonic() - start, cpu, busy_seconds() - busy_before - cpu, peak)
