"""The command that writes a model for other libraries."""

from typing import Any


def add_commands(commands: Any) -> None:
    pass
