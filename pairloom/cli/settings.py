"""The command that lists the settings."""

from argparse import Namespace
from typing import Any

import pairloom
from pairloom.cli.options import add_command


def add_commands(commands: Any) -> None:
    add_command(commands, "settings", settings)


def settings(_: Namespace) -> None:
    """List every setting, preset and recipe, in Markdown."""
    print(pairloom.settings_reference())
