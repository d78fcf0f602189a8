"""Arguments that several commands share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any


def add_command(commands: Any, name: str, run: Callable[[Namespace], None], *, json: bool = False) -> ArgumentParser:
    command = commands.add_parser(name, help=run.__doc__, description=run.__doc__, allow_abbrev=False)
    command.set_defaults(command=run)
    if json:
        command.add_argument("--json", action="store_true", help="print one JSON document")
    return command


def add_settings(command: ArgumentParser) -> None:
    command.add_argument("--config", metavar="FILE", help="settings in YAML")
    command.add_argument("--set", metavar="KEY=VALUE", action="append", default=[], help="one setting; may repeat")


def add_dataset(command: ArgumentParser) -> ArgumentParser:
    command.add_argument("dataset", metavar="DATASET")
    command.add_argument("--version", type=int, metavar="N", help="default: the newest")
    return command


def add_model(command: ArgumentParser) -> ArgumentParser:
    command.add_argument("model", metavar="MODEL", help="a run, a model folder or a Hugging Face name")
    command.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    command.add_argument("--precision", choices=["auto", "float32", "bfloat16", "int8"], default="auto")
    return command
