"""The commands that remove from a dataset and tidy it."""

from argparse import Namespace
from typing import Any

import pairloom
from pairloom.cli.options import add_command, add_dataset, add_workers
from pairloom.cli.output import show
from pairloom.curation.report import text
from pairloom.curation.report.text import counted

_MAX_LISTED = 20


def add_commands(commands: Any) -> None:
    removing, collecting, compacting = (
        add_dataset(add_command(commands, run.__name__, run, json=True)) for run in (takedown, gc, compact)
    )
    for command in (removing, collecting):
        command.add_argument("--dry-run", action="store_true", help="show what would be removed")
    for command in (removing, compacting):
        add_workers(command)
    naming = "a URL, path, id, key or SHA-256, or an example image"
    # With "*", argparse takes an option after DATASET to mean that no name follows.
    removing.add_argument("names", nargs="+", default=[], metavar="KEY_OR_ORIGIN_OR_FILE", help=naming).required = False
    removing.add_argument("--host", action="append", default=[], help="all images of this host and its sub-domains")
    removing.add_argument("--run", action="append", default=[], help="a run that the dataset does not know of")
    collecting.add_argument("--keep", type=int, default=3, metavar="N", help="the newest N versions stay (default: 3)")
    collecting.add_argument(
        "--staging",
        action="store_true",
        help="also delete downloads and caches; the next curate needs every source again",
    )
    compacting.add_argument(
        "--shard-samples", type=int, metavar="N", help="about this many in a shard (default: the dataset's own setting)"
    )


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
    return lines + _unreachable(result)


def gc(arguments: Namespace) -> None:
    """Delete old versions, and the files that no kept version needs."""
    result = pairloom.gc(arguments.dataset, keep=arguments.keep, staging=arguments.staging, dry_run=arguments.dry_run)
    removed, kept = (", ".join(map(str, result[name])) or "none" for name in ("versions_removed", "versions_kept"))
    verb = "Would free" if result["dry_run"] else "Freed"
    lines = [
        f"{verb} {result['bytes'] / 1e6:,.1f} MB in {counted(result['files'], 'file')}.",
        f"Versions removed: {removed}. Kept: {kept}.",
        *(f"{run} has not finished, and needs version {at}." for run, at in result["unfinished_runs"].items()),
        *_unreachable(result),
    ]
    show(result, "\n".join(lines), arguments.json)


def compact(arguments: Namespace) -> None:
    """Rewrite a dataset's shards to an even size, with their current texts."""
    dataset = pairloom.compact(arguments.dataset, shard_samples=arguments.shard_samples, workers=arguments.workers)
    report = dataset.report()
    show(report, text.headline(report), arguments.json)


def _listed(entries: list[str]) -> list[str]:
    more = [f"and {len(entries) - _MAX_LISTED:,} more; --json lists all"] * (len(entries) > _MAX_LISTED)
    return [f"  {entry}" for entry in entries[:_MAX_LISTED] + more]


def _unreachable(result: dict[str, Any]) -> list[str]:
    return [f"The run {run} was not reached: {why}" for run, why in result["unreachable_runs"].items()]
