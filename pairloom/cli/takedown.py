"""The command that removes images for good."""

from argparse import Namespace
from typing import Any

import pairloom
from pairloom.cli.options import add_command, add_dataset, add_workers
from pairloom.cli.output import show, unreachable_runs
from pairloom.curation.report.text import counted

_MAX_LISTED = 20


def add_commands(commands: Any) -> None:
    command = add_dataset(add_command(commands, "takedown", takedown, json=True))
    command.add_argument("--dry-run", action="store_true", help="show what would be removed")
    add_workers(command)
    naming = "a URL, path, id, key or SHA-256, or an example image"
    # With "*", argparse takes an option after DATASET to mean that no name follows.
    command.add_argument("names", nargs="+", default=[], metavar="KEY_OR_ORIGIN_OR_FILE", help=naming).required = False
    command.add_argument("--host", action="append", default=[], help="all images of this host and its sub-domains")
    command.add_argument("--run", action="append", default=[], help="a run that the dataset does not know of")


def takedown(arguments: Namespace) -> None:
    """Remove images and their copies from every version for good, and keep them out."""
    options = {"hosts": arguments.host, "runs": arguments.run, "dry_run": arguments.dry_run}
    result = pairloom.takedown(arguments.dataset, arguments.names, workers=arguments.workers, **options)
    show(result, "\n".join(_takedown_lines(result)), arguments.json)


def _takedown_lines(result: dict[str, Any]) -> list[str]:
    verb = "Would remove" if result["dry_run"] else "Removed"
    if result["versions"]:
        versions = f"version{'s' * (len(result['versions']) > 1)} {', '.join(map(str, result['versions']))}"
        lines = [f"{verb} {counted(len(result['samples']), 'sample')} from {versions}. The images came from:"]
    else:
        lines = [f"No version holds it. It {'would be' if result['dry_run'] else 'is'} kept out of later crawls."]
    lines += _listed(result["origins"])
    if result["similar"]:
        lines += ["These look alike but stay; see them with `pairloom explain`:", *_listed(result["similar"])]
    for run in result["runs"]:
        steps, checkpoints = run["steps"], ", ".join(map(str, run["checkpoints"])) or "none"
        lines.append(f"{run['run']} trained on them from step {steps[0]:,}; checkpoints since: {checkpoints}.")
    if result["running_jobs"]:
        lines.append("A job is running. It will erase what it has staged of them before it publishes.")
    return lines + unreachable_runs(result)


def _listed(entries: list[str]) -> list[str]:
    more = [f"and {len(entries) - _MAX_LISTED:,} more; --json lists all"] * (len(entries) > _MAX_LISTED)
    return [f"  {entry}" for entry in entries[:_MAX_LISTED] + more]
