"""Times every command through each interface, small and large, and rewrites the table in docs/speed.md.

    python -m benchmarks.commands DATA WORK --img2dataset PROGRAM --imagededup PYTHON --clip-benchmark PYTHON

Needs what benchmarks.ingest needs. WORK takes about 20 GB and keeps the inputs and the results, so `--only` can
measure some rows again.
"""

import argparse
import json
import os
import re
from pathlib import Path
from typing import Any

from benchmarks import ingest_web as web
from benchmarks.commands.cases import Case, Cases
from benchmarks.commands.inputs import Inputs
from benchmarks.commands.interfaces import OUT, service

ROOT = Path(__file__).resolve().parents[2]
HEADER = "| command | input | CLI s | Python s | HTTP s | peak GB | times as fast as |\n|---|---|--:|--:|--:|--:|---|\n"


def row(case: Case, size: int, found: dict[str, Any]) -> str:
    seconds = [
        f"{found[name]:.{1 if found[name] >= 1 else 2}f}" if name in found else "" for name in ("cli", "python", "http")
    ]
    ratios = "; ".join(f"{peer} {theirs / found['cli']:.1f}" for peer, theirs in found["peers"].items())
    title, amount = case.title if size == case.sizes[0] else "", f"{size:,} {case.unit}" if size else ""
    return f"| {' | '.join([title, amount, *seconds, format(found['bytes'] / 1e9, '.2f'), ratios])} |\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds photos/CLASS/*.jpg, coco/ and flickr8k/*.parquet")
    parser.add_argument("work", type=Path)
    parser.add_argument("--img2dataset", required=True, help="its program")
    parser.add_argument("--imagededup", required=True, help="an interpreter that has it, timm and open_clip")
    parser.add_argument("--clip-benchmark", required=True, help="an interpreter that has it")
    parser.add_argument("--only", nargs="*", metavar="CASE[:SIZE]")
    options = parser.parse_args()
    cases = Cases(Inputs(options.data.resolve()), options.img2dataset, options.imagededup, options.clip_benchmark).all()
    for folder in ("inputs", OUT.parent):
        (options.work / folder).mkdir(parents=True, exist_ok=True)
    os.chdir(options.work)
    os.environ["PYTHONPATH"] = str(ROOT)
    stored = Path("results.json")
    results = json.loads(stored.read_bytes()) if stored.exists() else {}
    rows = {f"{case.name}:{size}": (case, size) for case in cases for size in case.sizes}
    with web.nginx(Path.cwd()), web.tiny_images(), service() as running:
        for key, (case, size) in rows.items():
            if options.only is None or {key, case.name} & {*options.only}:
                results[key] = case.call(size).timings(running)
                stored.write_text(json.dumps(results, indent=1))
                print(key, row(case, size, results[key]), end="", flush=True)
    table = HEADER + "".join(row(*rows[key], results[key]) for key in rows if key in results)
    page = ROOT / "docs/speed.md"
    page.write_text(re.sub(r"\| command \|.*?\n(\|.*\n)*", lambda _: table, page.read_text()))


if __name__ == "__main__":
    main()
