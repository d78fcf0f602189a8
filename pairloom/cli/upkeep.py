"""The commands that tidy a dataset."""

import shlex
from argparse import Namespace
from typing import Any

import pairloom
from pairloom.cli.options import add_command, add_dataset, add_runner, runner_options
from pairloom.cli.output import show
from pairloom.curation.report import text
from pairloom.curation.report.text import counted


def add_commands(commands: Any) -> None:
    command = add_dataset(add_command(commands, "gc", gc, json=True))
    command.add_argument("--dry-run", action="store_true", help="show what would be removed")
    command.add_argument("--keep", type=int, default=3, metavar="N", help="the newest N versions stay (default: 3)")
    command.add_argument("--staging", action="store_true", help="also delete downloads and caches")
    about = "stop keeping a version for this run, which may be gone; may repeat"
    command.add_argument("--forget-run", action="append", default=[], metavar="RUN", help=about)
    command = add_dataset(add_command(commands, "compact", compact, json=True))
    add_runner(command)
    about = "about this many in a shard (default: the dataset's own setting)"
    command.add_argument("--shard-samples", type=int, metavar="N", help=about)


def gc(arguments: Namespace) -> None:
    """Delete old versions, and the files that no kept version needs."""
    options = {"keep": arguments.keep, "staging": arguments.staging, "dry_run": arguments.dry_run}
    result = pairloom.gc(arguments.dataset, forget_runs=arguments.forget_run, **options)
    removed, kept = (", ".join(map(str, result[name])) or "none" for name in ("versions_removed", "versions_kept"))
    verb, forgot = ("Would free", "Would forget") if result["dry_run"] else ("Freed", "Forgot")
    lines = [
        f"{verb} {result['bytes'] / 1e6:,.1f} MB in {counted(result['files'], 'file')}.",
        f"Versions removed: {removed}. Kept: {kept}.",
        *(f"{run} has not finished, and needs version {at}." for run, at in result["unfinished_runs"].items()),
        *(f"{forgot} the run {run}: `gc` and `takedown` then pass over it." for run in result["runs_forgotten"]),
    ]
    for run, why in result["unreachable_runs"].items():
        versions = ", ".join(map(str, result["kept_for_unreachable_runs"][run])) or "none"
        # With this --keep, or the pasted command could delete versions that this one keeps.
        command = shlex.join(["pairloom", "gc", arguments.dataset, "--keep", str(arguments.keep), "--forget-run", run])
        lines += [
            f"The run {run} was not reached: {why}. Versions kept for it: {versions}.",
            f"  If it is gone for good: {command}",
        ]
    show(result, "\n".join(lines), arguments.json)


def compact(arguments: Namespace) -> None:
    """Rewrite a dataset's shards to an even size, with their current texts."""
    dataset = pairloom.compact(arguments.dataset, shard_samples=arguments.shard_samples, **runner_options(arguments))
    report = dataset.report()
    show(report, text.headline(report), arguments.json)
