"""The memory of `pairloom curate --embed` on a CPU, for each number of workers.

    python -m benchmarks.model_memory COCO_FOLDER [--photos 60] [--workers 1 2] [--option=--regions]

It gives the highest sum over the job's processes of their proportional set size (PSS), in which a page that several
share counts once. Mapped files, such as libraries and float32 weights, are in the total and not in the anonymous part.
"""

import argparse
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

import pairloom
from benchmarks.regions import write_source
from benchmarks.timing import PAIRLOOM


def gigabytes(processes: list[psutil.Process], field: str) -> float:
    rollups = (Path(f"/proc/{process.pid}/smaps_rollup").read_text() for process in processes)
    return sum(int(size) for rollup in rollups for size in re.findall(rf"^{field}: +(\d+)", rollup, re.M)) * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path, help="has images/ and captions.json")
    parser.add_argument("--photos", type=int, default=60)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--option", default="--embed")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        source = write_source(arguments.coco, Path(scratch, "source.parquet"), 2, arguments.photos)
        pairloom.curate(source, plain := Path(scratch, "plain"), settings={"dedup.near": False})
        for workers in arguments.workers:
            out = shutil.copytree(plain, Path(scratch, str(workers)))
            command = [PAIRLOOM, "curate", "--out", out, arguments.option, f"--workers={workers}"]
            peaks, seconds = dict.fromkeys(("Pss", "Pss_Anon"), 0.0), dict[int, float]()
            with psutil.Popen(command, stdout=subprocess.DEVNULL) as job:
                while job.poll() is None:
                    with suppress(psutil.Error, OSError):
                        processes = [job, *job.children(recursive=True)]
                        peaks = {field: max(peak, gigabytes(processes, field)) for field, peak in peaks.items()}
                        seconds |= {process.pid: sum(process.cpu_times()[:2]) for process in processes}
                    time.sleep(0.3)
            assert not job.returncode
            memory = f"{peaks['Pss']:.2f} GB, of which {peaks['Pss_Anon']:.2f} anonymous"
            print(f"{workers} workers: {memory}; {sum(seconds.values()):.1f} CPU-s", flush=True)


if __name__ == "__main__":
    main()
