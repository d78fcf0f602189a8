"""A dry run's plan beside what the job then really does.

python -m benchmarks.dry_run SOURCE... [--workers N] [--set KEY=VALUE]...
"""

import argparse
import tempfile
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import yaml

import pairloom
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.jobs.work_plan import COUNTS


def real_counts(sources: Sequence[Path], out: Path, workers: int, settings: Mapping[str, Any]) -> dict[str, Counter]:
    """For each stage, and for `All`."""
    with patch.object(Engine, "__exit__", autospec=True, side_effect=Engine.__exit__) as closing:
        pairloom.curate(sources, out, workers=workers, settings=settings)
    stages = defaultdict[str, Counter](Counter)
    for at in closing.call_args.args[0].usage:
        for title in (at.stage.title, "All"):
            stages[title].update(at.counts, tasks=at.counts["calls"], core_hours=at.counts["seconds"] / 3600)
    return stages


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    chosen = {key: yaml.safe_load(value) for key, _, value in (at.partition("=") for at in arguments.set)}
    with tempfile.TemporaryDirectory() as folder:
        plan = pairloom.dry_run(arguments.sources, folder, workers=arguments.workers, settings=chosen)["plan"]
        real = real_counts(arguments.sources, Path(folder), arguments.workers, chosen)
    print("planned / real:", ", ".join(names := (*COUNTS, "core_hours")))
    for title, planned in [*plan["stages"].items(), ("All", plan)]:
        print(f"{title:22}", *(f"{planned[name]:9.4g} /{real[title][name]:9.4g}" for name in names))
