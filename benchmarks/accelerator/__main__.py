"""Checks every CUDA path against the CPU, and times a B/16 beside open_clip. Needs neither Beam, Ray nor a download.

    python -m benchmarks.accelerator [--only NAME...] [--device cpu --small]

The weights are random: speed does not depend on them. `--small` takes a toy model, to try this program without a GPU.
Each contender has a process of its own, so that none inherits another's memory or compiled code.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import torch

from benchmarks.accelerator.contenders import CONTENDERS, Work

ROOT = Path(__file__).resolve().parents[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--only", nargs="+", choices=["checks", *CONTENDERS], default=["checks", *CONTENDERS])
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.contender:
        print(json.dumps(CONTENDERS[arguments.contender](Work(arguments.device, arguments.small))))
        return
    print(torch.cuda.get_device_name() if arguments.device == "cuda" else "CPU", "with torch", torch.__version__)
    failed = []
    for name in arguments.only:
        checks = ["pytest", "-q", "--numprocesses=4", *map(str, ROOT.glob("tests/**/test_cuda.py"))]
        command = checks if name == "checks" else [__package__, *sys.argv[1:], "--contender", name]
        started = time.monotonic()
        done = subprocess.run([sys.executable, "-m", *command], stdout=subprocess.PIPE, text=True, cwd=ROOT)
        print(f"{name} ({time.monotonic() - started:.0f} s): {done.stdout.strip()}", flush=True)
        failed += [name] if done.returncode else []
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
