"""The command that checks a machine or a cluster."""

from typing import Any


def add_commands(commands: Any) -> None:
    pass
