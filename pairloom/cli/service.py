"""The commands that run and administer the service."""

from typing import Any


def add_commands(commands: Any) -> None:
    pass
