"""The commands that make and inspect datasets."""

from argparse import Namespace

import pairloom
from pairloom.cli.output import show
from pairloom.curation.report import text


def curate(arguments: Namespace) -> None:
    """Turn sources into a dataset, or add them to one."""
    from pairloom.curation.config import parse_assignments

    dataset = pairloom.curate(
        arguments.sources,
        arguments.out,
        settings=parse_assignments(arguments.set),
        config=arguments.config,
        embed=arguments.embed,
        ocr=arguments.ocr,
        exclude=arguments.exclude,
        runner=arguments.runner,
        workers=arguments.workers,
        beam_options=[f"--{option}" for option in arguments.beam_option],
    )
    content = dataset.report()
    lines = text.headline(content), text.reasons_table(content), f"Report: {dataset.report_page}"
    show(content, "\n".join(filter(None, lines)), arguments.json)


def report(arguments: Namespace) -> None:
    """Count a dataset's pairs by verdict, reason and language."""
    dataset = pairloom.open_dataset(arguments.dataset, arguments.version)
    content = dataset.report()
    show(content, f"{text.full_text(content)}\n\nReport: {dataset.report_page}", arguments.json)


def verify(arguments: Namespace) -> None:
    """Check a dataset's checksums and counts."""
    from pairloom.curation.dataset.verify import problems

    dataset = pairloom.open_dataset(arguments.dataset, arguments.version)
    if found := problems(dataset):
        print("\n".join(found))
        more = f", and {len(found) - 1} more" if len(found) > 1 else ""
        raise pairloom.PairloomError(f"version {dataset.version} is damaged: {found[0]}{more}")
    print(f"Version {dataset.version} is whole: {len(dataset):,} samples, and all checksums and counts agree.")


def shards(arguments: Namespace) -> None:
    """Print a dataset's shards joined by ::, as webdataset and open_clip_train take them."""
    print("::".join(pairloom.open_dataset(arguments.dataset, arguments.version).shards))
