"""The parser of all commands."""

from argparse import Action, ArgumentParser, Namespace
from typing import Any, NoReturn

import pairloom
from pairloom.cli import (
    datasets,
    demo,
    doctor,
    evaluation,
    export,
    inspect,
    review,
    service,
    settings,
    takedown,
    training,
    upkeep,
)

_EPILOG = "Each command has its own --help. Exit status: 0 success, 2 a mistake in the command, 1 any other failure."


class _Parser(ArgumentParser):
    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        # A shell turns `--exclude test-*.parquet` into several words, and all but the first would become sources.
        for option, second in zip(args, args[2:], strict=False) if self.prog.endswith(" curate") else ():
            if option == "--exclude" and not second.startswith("-"):
                self.error(f"is {second} to be excluded too? Quote a glob or repeat --exclude, and put sources first")
        arguments, unknown = super().parse_known_args(args, namespace)
        # Left to the root parser, the message would not point to this command's help.
        if unknown:
            hint = "" if unknown[0].startswith("-") else "; arguments without an option go together, before the options"
            self.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
        return arguments, unknown

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"pairloom: {message} (see `{self.prog} --help`)\n")


class _ShowVersion(Action):
    """argparse's own would have the version looked up for every command."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, *_: Any, **__: Any) -> None:
        print(f"pairloom {pairloom.__version__}")
        parser.exit()


def parser() -> ArgumentParser:
    about = "Curate image-text data and train SigLIP 2 encoders on it."
    root = _Parser(prog="pairloom", description=about, epilog=_EPILOG)
    root.add_argument("--version", action=_ShowVersion, nargs=0, dest="release", help="print the release and exit")
    commands = root.add_subparsers(title="commands", required=True, metavar="COMMAND")
    curating = (demo, inspect, datasets, review, takedown, upkeep)
    for subject in (*curating, training, evaluation, export, service, doctor, settings):
        subject.add_commands(commands)
    return root
