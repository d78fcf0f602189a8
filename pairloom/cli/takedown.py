"""The command that removes images for good."""

from argparse import Namespace
from typing import Any

import pairloom
from pairloom.cli.choices import choices_shown
from pairloom.cli.options import add_command, add_dataset, add_runner, runner_options
from pairloom.cli.output import show, unreachable_runs
from pairloom.curation.report.text import counted

_MAX_LISTED = 20


def add_commands(commands: Any) -> None:
    command = add_dataset(add_command(commands, "takedown", takedown, json=True))
    command.add_argument("--dry-run", action="store_true", help="show what would be removed")
    command.add_argument("--exact", action="store_true", help="block a URL that has only near misses, and leave those")
    add_runner(command)
    naming = "a URL, path, id, key or SHA-256, or an example image"
    # With "*", argparse takes an option after DATASET to mean that no name follows.
    command.add_argument("names", nargs="+", default=[], metavar="KEY_OR_ORIGIN_OR_FILE", help=naming).required = False
    command.add_argument("--host", action="append", default=[], help="all images of this host and its sub-domains")
    command.add_argument("--run", action="append", default=[], help="a run that the dataset does not know of")


def takedown(arguments: Namespace) -> None:
    """Remove images and their copies from every version for good, and keep them out."""
    options = {"hosts": arguments.host, "runs": arguments.run, "dry_run": arguments.dry_run, "exact": arguments.exact}
    with choices_shown(arguments, removed=False):
        result = pairloom.takedown(arguments.dataset, arguments.names, **options, **runner_options(arguments))
    show(result, takedown_text(result), arguments.json)


def takedown_text(result: dict[str, Any]) -> str:
    verb = "Would remove" if result["dry_run"] else "Removed"
    kept_out = f"What you named {'would be' if result['dry_run'] else 'is'} kept out of later crawls."
    if result["versions"]:
        versions = f"version{'s' * (len(result['versions']) > 1)} {', '.join(map(str, result['versions']))}"
        what = counted(len(result["samples"]), "sample") if result["samples"] else "only unpublished rows"
        lines = [f"{verb} {what} from {versions}. The images came from:"]
    elif result["removed"]:
        lines = [f"No version holds it. {verb} it from staging. The images came from:"]
    else:
        lines = [
            f"Nothing {'would be' if result['dry_run'] else 'was'} removed: the dataset does not hold it. {kept_out}"
        ]
    lines += _listed(result["origins"])
    if result["removed"] and result["not_found"]:
        lines += [
            f"The dataset does not hold these URLs, so nothing is removed for them. {kept_out}",
            *_listed(result["not_found"]),
        ]
    for url, addresses in result["near_misses"].items():
        lines += [f"These addresses nearly fit {url}, and stay unless you name them:", *_listed(addresses)]
    if result["similar"]:
        lines += ["These look alike but stay; see them with `pairloom explain`:", *_listed(result["similar"])]
    for run in result["runs"]:
        steps, checkpoints = run["steps"], ", ".join(map(str, run["checkpoints"])) or "none"
        lines.append(f"{run['run']} trained on them from step {steps[0]:,}; checkpoints since: {checkpoints}.")
    if result["running_jobs"]:
        lines.append("A job is running. It will erase what it has staged of them before it publishes.")
    return "\n".join(lines + unreachable_runs(result))


def _listed(entries: list[str]) -> list[str]:
    more = [f"and {len(entries) - _MAX_LISTED:,} more; --json lists all"] * (len(entries) > _MAX_LISTED)
    return [f"  {entry}" for entry in entries[:_MAX_LISTED] + more]
