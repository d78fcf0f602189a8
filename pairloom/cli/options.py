"""Arguments that several commands share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any


def add_group(commands: Any, name: str, about: str, metavar: str) -> Any:
    group = commands.add_parser(name, help=about, description=about)
    return group.add_subparsers(title=f"{metavar.lower()}s", required=True, metavar=metavar)


def add_command(
    commands: Any, name: str, run: Callable[[Namespace], None], *, json: bool = False, about: str | None = None
) -> ArgumentParser:
    """Its help is the docstring of `run`, unless `about` is given."""
    about = about or run.__doc__
    command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
    command.set_defaults(command=run)
    if json:
        command.add_argument("--json", action="store_true", help="print one JSON document")
    return command


def add_settings(command: ArgumentParser) -> None:
    command.add_argument("--config", metavar="FILE", help="settings in YAML; `pairloom settings` lists them")
    command.add_argument("--set", metavar="KEY=VALUE", action="append", default=[], help="one setting; may repeat")


def add_dataset(command: ArgumentParser, about: str = "the folder or URL that `curate` wrote") -> ArgumentParser:
    command.add_argument("dataset", metavar="DATASET", help=about)
    return command


def add_version(command: ArgumentParser) -> ArgumentParser:
    command.add_argument("--version", type=int, metavar="N", help="of the dataset (default: the newest)")
    return command


def add_workers(command: ArgumentParser) -> None:
    command.add_argument("--workers", type=int, metavar="N", help="processes (default: one for each core)")


def add_runner(command: ArgumentParser) -> None:
    command.add_argument("--runner", default="local", metavar="NAME", help="local (the default), dask or a Beam runner")
    command.add_argument("--scheduler", metavar="ADDRESS", help="for dask; default: a cluster on this machine")
    add_workers(command)
    about = "an option for that runner"
    command.add_argument("--beam-option", metavar="NAME=VALUE", action="append", default=[], help=about)


def runner_options(arguments: Namespace) -> dict[str, Any]:
    options = {name: getattr(arguments, name) for name in ("runner", "scheduler", "workers")}
    return options | {"beam_options": [f"--{option}" for option in arguments.beam_option]}


def add_device(command: ArgumentParser) -> None:
    command.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto", help="auto takes a GPU if it can")


def add_model(command: ArgumentParser) -> ArgumentParser:
    command.add_argument("model", metavar="MODEL", help="a run, a model folder or a Hugging Face name")
    add_device(command)
    precisions, about = ["auto", "float32", "bfloat16", "int8"], "auto takes the fastest that the hardware has"
    command.add_argument("--precision", choices=precisions, default="auto", help=about)
    return command
