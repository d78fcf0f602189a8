"""The command that shows the whole path on drawn scenes."""

from argparse import Namespace
from typing import Any

import pairloom
from pairloom.cli.options import add_command


def add_commands(commands: Any) -> None:
    command = add_command(commands, "demo", demo)
    about = "where it writes (default: pairloom-demo)"
    command.add_argument("folder", nargs="?", default="pairloom-demo", metavar="DIR", help=about)


def demo(arguments: Namespace) -> None:
    """Curate drawn scenes, train on them and measure the result."""
    print(pairloom.run_demo(arguments.folder))
