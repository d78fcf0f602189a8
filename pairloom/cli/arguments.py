"""The parser of all commands."""

from argparse import ArgumentParser
from typing import NoReturn

from pairloom.cli import datasets, doctor, evaluation, export, service, settings, training, upkeep
from pairloom.cli.options import add_command


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"pairloom: {message} (see `{self.prog} --help`)\n")


def parser() -> ArgumentParser:
    root = _Parser(prog="pairloom", description="Curate image-text data and train SigLIP 2 encoders on it.")
    commands = root.add_subparsers(required=True, metavar="COMMAND")
    for subject in (datasets, upkeep, training, evaluation, export, service, doctor):
        subject.add_commands(commands)
    add_command(commands, "settings", settings.settings)
    return root
