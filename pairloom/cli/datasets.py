"""The commands that make and inspect datasets."""

from argparse import Namespace
from typing import Any

import pairloom
from pairloom.cli.options import add_command, add_dataset, add_runner, add_settings, add_version, runner_options
from pairloom.cli.output import show
from pairloom.curation.report import text
from pairloom.curation.report.text import counted


def add_commands(commands: Any) -> None:
    curating = add_command(commands, "curate", curate, json=True)
    curating.add_argument("sources", nargs="*", metavar="SOURCE", help="a file, folder, glob or fsspec URL")
    curating.add_argument(
        "--out", required=True, metavar="DATASET", help="a new or existing dataset: a folder or fsspec URL"
    )
    add_settings(curating)
    curating.add_argument(
        "--preset", metavar="NAME", action="append", default=[], help="webli, datacomp-basic or unsafe; may repeat"
    )
    curating.add_argument("--dry-run", action="store_true", help="try a small part; estimate yield, time and disk")
    curating.add_argument("--embed", action="store_true", help="cache the reference's embeddings and score each pair")
    curating.add_argument("--regions", action="store_true", help="find a box for each thing that the texts name")
    curating.add_argument("--ocr", action="store_true", help="read the text in each image")
    curating.add_argument(
        "--exclude", metavar="EVAL_SOURCE", action="append", default=[], help="keep its images out; may repeat"
    )
    about = "an earlier source, or a folder of them, is now at NEW; may repeat"
    curating.add_argument("--move-source", nargs=2, metavar=("OLD", "NEW"), action="append", default=[], help=about)
    about = "drop the rows of an earlier source, or of a folder of them; may repeat"
    curating.add_argument("--remove-source", metavar="SOURCE", action="append", default=[], help=about)
    curating.add_argument("--allow-loss", action="store_true", help="let samples go whose images are gone or spoiled")
    add_runner(curating)
    add_version(add_dataset(add_command(commands, "report", report, json=True)))
    add_version(add_dataset(add_command(commands, "sources", sources, json=True)))
    add_version(add_dataset(add_command(commands, "verify", verify, json=True)))
    add_version(add_dataset(add_command(commands, "shards", shards, json=True)))


def curate(arguments: Namespace) -> None:
    """Turn sources into a dataset, or add them to one."""
    from pairloom.curation.core.config import parse_assignments

    options = {name: getattr(arguments, name) for name in ("config", "embed", "regions", "ocr", "workers")}
    options |= {"settings": parse_assignments(arguments.set), "presets": arguments.preset}
    if arguments.dry_run:
        estimate = pairloom.dry_run(arguments.sources, arguments.out, **options)
        show(estimate, text.estimate_text(estimate), arguments.json)
        return
    options |= {"exclude": arguments.exclude} | runner_options(arguments)
    options |= {"move_sources": dict(arguments.move_source), "remove_sources": arguments.remove_source}
    options |= {"allow_loss": arguments.allow_loss}
    dataset = pairloom.curate(arguments.sources, arguments.out, **options)
    content = dataset.report()
    lines = text.headline(content), text.reasons_table(content), f"Report: {dataset.report_page}"
    show(content, "\n".join(filter(None, lines)), arguments.json)


def report(arguments: Namespace) -> None:
    """Count a dataset's pairs by verdict, reason and language."""
    dataset = pairloom.open_dataset(arguments.dataset, arguments.version)
    content = dataset.report()
    show(content, f"{text.full_text(content)}\n\nReport: {dataset.report_page}", arguments.json)


def sources(arguments: Namespace) -> None:
    """List a dataset's sources, and say which are no longer there."""
    found = pairloom.list_sources(arguments.dataset, arguments.version)
    marks = {"excluded": "  (excluded)", "vanished": "  (no longer there)"}
    lines = (
        f"{at['pairs']:>12,}  {at['location']}" + "".join(marks[name] * at[name] for name in marks) for at in found
    )
    show(found, "\n".join([f"{'pairs':>12}  source", *lines]), arguments.json)


def verify(arguments: Namespace) -> None:
    """Check a dataset's checksums and counts."""
    dataset = pairloom.verify(arguments.dataset, arguments.version)
    said = f"Version {dataset.version} is whole: {counted(len(dataset), 'sample')}, and all checksums and counts agree."
    show({"version": dataset.version, "samples": len(dataset)}, said, arguments.json)


def shards(arguments: Namespace) -> None:
    """Print a dataset's shards joined by ::, as webdataset and open_clip_train take them."""
    found = pairloom.open_dataset(arguments.dataset, arguments.version).shards
    show(found, "::".join(found), arguments.json)
