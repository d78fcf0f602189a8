"""Wall and CPU time of work that may start processes of its own."""

import resource
import time
from collections.abc import Callable
from typing import Any


def timed(work: Callable[[], Any]) -> dict[str, float]:
    def cpu() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    wall, used = time.monotonic(), cpu()
    work()
    return {"wall": round(time.monotonic() - wall, 1), "cpu": round(cpu() - used, 1)}
