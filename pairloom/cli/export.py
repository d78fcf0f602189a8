"""The command that writes a model for other libraries."""

from argparse import Namespace
from typing import Any

import pairloom
from pairloom.cli.options import add_command
from pairloom.cli.output import show


def add_commands(commands: Any) -> None:
    command = add_command(commands, "export", export, json=True)
    command.add_argument("model", metavar="RUN", help="a run, a model folder or a Hugging Face name")
    command.add_argument("--to", required=True, metavar="DIR", help="empty, or an earlier export, which is replaced")
    command.add_argument(
        "--format", choices=["transformers", "open_clip"], default="transformers", help="default: transformers"
    )


def export(arguments: Namespace) -> None:
    """Write a model for Transformers or open_clip, with its tokenizer, preprocessing and model card."""
    folder = pairloom.export(arguments.model, arguments.to, format=arguments.format)
    show({"folder": folder, "format": arguments.format}, f"Exported for {arguments.format} to {folder}", arguments.json)
