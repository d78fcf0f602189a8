"""The command that checks a machine or a cluster."""

from argparse import Namespace
from typing import Any

import pairloom
from pairloom.cli.options import add_command, add_settings
from pairloom.cli.output import show


def add_commands(commands: Any) -> None:
    command = add_command(commands, "doctor", doctor, json=True)
    command.add_argument("locations", nargs="*", metavar="LOCATION", help="where jobs will write (default: here)")
    command.add_argument("--model", metavar="NAME", action="append", help="a SigLIP to check (default: the reference)")
    command.add_argument("--download", action="store_true", help="download the models that are missing")
    command.add_argument("--scheduler", metavar="DASK_ADDRESS", help="also check this Dask cluster")
    command.add_argument(
        "--address", metavar="RAY_ADDRESS", help="also check that this Ray cluster can do the training"
    )
    command.add_argument("--recipe", metavar="NAME", help="of that training, with --config and --set (default: tiny)")
    add_settings(command)


def doctor(arguments: Namespace) -> None:
    """Check devices, storage, models and clusters, and say what to fix."""
    from pairloom.curation.core.config import parse_assignments

    options = {name: getattr(arguments, name) for name in ("download", "address", "scheduler", "recipe", "config")}
    options |= {"models": arguments.model, "settings": parse_assignments(arguments.set)}
    findings = pairloom.examine(arguments.locations or ".", **options)
    lines = [
        f"{one.status:8} {one.subject}: {one.detail}" + f"\n{'':8} fix: {one.fix}" * bool(one.fix) for one in findings
    ]
    show([finding._asdict() for finding in findings], "\n".join(lines), arguments.json)
    if failed := [finding.subject for finding in findings if finding.status == "failed"]:
        raise pairloom.PairloomError(f"not fit for jobs: {', '.join(failed)}")
