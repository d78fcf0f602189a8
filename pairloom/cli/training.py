"""The commands that train models."""

from argparse import Namespace
from typing import Any

import pairloom
from pairloom.cli.options import add_command, add_settings


def add_commands(commands: Any) -> None:
    command = add_command(commands, "train", train)
    command.add_argument("dataset", metavar="DATASET")
    command.add_argument("--out", required=True, metavar="RUN", help="a folder or fsspec URL")
    command.add_argument("--recipe", metavar="NAME", help="default: tiny")
    add_settings(command)
    command.add_argument("--address", metavar="RAY_ADDRESS", help="join this Ray cluster; default: start one here")
    command = add_command(commands, "demo", demo)
    command.add_argument("folder", nargs="?", default="pairloom-demo", metavar="DIR", help="default: pairloom-demo")


def train(arguments: Namespace) -> None:
    """Train an encoder on a dataset, or resume a run."""
    from pairloom.curation.config import parse_assignments
    from pairloom.trainer.logs import last_metrics

    run = pairloom.train(
        arguments.dataset,
        arguments.out,
        recipe=arguments.recipe,
        settings=parse_assignments(arguments.set),
        config=arguments.config,
        address=arguments.address,
    )
    if last := last_metrics(run.store):
        print("Trained {step:,} steps on {examples:,} pairs in {seconds:,.0f} s; last loss {loss:.3f}.".format(**last))
    print(f"Run: {run.url}")


def demo(arguments: Namespace) -> None:
    """Curate drawn scenes, train on them and measure the result."""
    from pairloom.demo.tour import run_demo

    print(run_demo(arguments.folder))
