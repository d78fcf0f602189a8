"""The memory of every process of a long `train` with ACID, on a model so small that it stands in for any.

python -m benchmarks.stream.memory DATASET [STEPS]
"""

import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.timing import PAIRLOOM
from pairloom.curation.core.store import Store
from pairloom.trainer.runs.logs import last_metrics

SETTINGS = """batch_size=8 cpus=1 device=cpu precision=float32 checkpoint_every=1000 model.width=8 model.heads=1
model.vision_depth=1 model.image_size=16 model.vocabulary=300 model.context_length=8
selection.filter_ratio=0.5 selection.chunks=2"""
LOOKS = 10


def own_kilobytes(process: psutil.Process) -> int:
    """With its share of shared memory, and without libraries, whose share depends on what else runs."""
    rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
    return sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", rollup)))


def megabytes(job: psutil.Process) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for process in (job, *job.children(recursive=True)):
        with suppress(psutil.Error, OSError):
            sizes[process.name()[:12]] += own_kilobytes(process) >> 10
    return sizes


def main(dataset: str, steps: int = 20_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # It is stopped at `steps`, so that its end is not among the looks.
        assignments = [f"--set={setting}" for setting in (*SETTINGS.split(), f"steps={2 * steps}")]
        run = Path(folder, "run")
        with psutil.Popen([PAIRLOOM, "train", dataset, "--out", run, *assignments], stderr=subprocess.DEVNULL) as job:
            for due in range(steps // LOOKS, steps + 1, steps // LOOKS):
                while (step := (last_metrics(Store(run)) or {"step": 0})["step"]) < due:
                    if job.poll() is not None:
                        sys.exit(f"train ended with status {job.returncode}")
                    time.sleep(1)
                sizes = megabytes(job)
                print(f"step {step}: {sizes.total()} MB", dict(sizes), flush=True)
            job.terminate()
            job.wait()
        logged = sum(file.stat().st_size for file in run.glob("selections/*"))
        print(f"the log of selections: {logged / last_metrics(Store(run))['examples']:.1f} bytes a pair")


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
