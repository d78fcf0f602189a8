"""The command that checks a machine or a cluster."""

from argparse import Namespace
from typing import Any

from pairloom.cli.options import add_command, add_settings
from pairloom.cli.output import show
from pairloom.curation.errors import PairloomError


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
    from pairloom.curation.config import parse_assignments, read_config, resolve
    from pairloom.curation.models.locating import DEFAULT_REFERENCE
    from pairloom.doctor import examine
    from pairloom.trainer.recipes import DEFAULT_RECIPE, recipe_settings
    from pairloom.trainer.settings import TrainSettings

    recipe = recipe_settings(arguments.recipe or DEFAULT_RECIPE)
    settings = resolve(TrainSettings, recipe, read_config(arguments.config), parse_assignments(arguments.set))
    options = {name: getattr(arguments, name) for name in ("download", "address", "scheduler")}
    findings = list(examine(arguments.locations or ["."], arguments.model or [DEFAULT_REFERENCE], settings, **options))
    lines = [
        f"{one.status:8} {one.subject}: {one.detail}" + f"\n{'':8} fix: {one.fix}" * bool(one.fix) for one in findings
    ]
    show([finding._asdict() for finding in findings], "\n".join(lines), arguments.json)
    if failed := [finding.subject for finding in findings if finding.status == "failed"]:
        raise PairloomError(f"not fit for jobs: {', '.join(failed)}")
