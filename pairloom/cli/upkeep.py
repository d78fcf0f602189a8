"""The commands that remove from a dataset and tidy it."""

from typing import Any


def add_commands(commands: Any) -> None:
    pass
