"""The commands that make and inspect datasets."""

import getpass
from argparse import Namespace
from typing import Any

import pairloom
from pairloom.cli.options import add_command, add_dataset, add_settings
from pairloom.cli.output import show
from pairloom.curation.report import text


def add_commands(commands: Any) -> None:
    curating = add_command(commands, "curate", curate, json=True)
    curating.add_argument("sources", nargs="*", metavar="SOURCE", help="a file, folder, glob or fsspec URL")
    curating.add_argument("--out", required=True, metavar="DATASET", help="a folder or fsspec URL")
    add_settings(curating)
    curating.add_argument(
        "--preset", metavar="NAME", action="append", default=[], help="webli, datacomp-basic or unsafe; may repeat"
    )
    curating.add_argument("--dry-run", action="store_true", help="try a small part; estimate yield, time and disk")
    curating.add_argument("--embed", action="store_true", help="cache the reference's embeddings and score each pair")
    curating.add_argument("--regions", action="store_true", help="find a box for each thing that the texts name")
    curating.add_argument("--ocr", action="store_true", help="read the text in each image")
    curating.add_argument(
        "--exclude", metavar="EVAL_SOURCE", action="append", default=[], help="keep this source's images out"
    )
    curating.add_argument(
        "--runner", default="local", metavar="NAME", help="local (the default), dask or a Beam runner"
    )
    curating.add_argument("--scheduler", metavar="ADDRESS", help="for dask; default: a cluster on this machine")
    curating.add_argument("--workers", type=int, metavar="N", help="default: one for each core")
    curating.add_argument(
        "--beam-option", metavar="NAME=VALUE", action="append", default=[], help="an option for that runner"
    )
    add_dataset(add_command(commands, "report", report, json=True))
    explaining = add_dataset(add_command(commands, "explain", explain, json=True))
    explaining.add_argument("name", metavar="KEY_OR_ORIGIN", help="a URL, path, FILE#ROW, your id, a key or a SHA-256")
    reviewing = add_dataset(add_command(commands, "review", review, json=True))
    reviewing.add_argument("decision", nargs="*", metavar="A B same|different", help="two images, named as for explain")
    reviewing.add_argument("--by", metavar="NAME", help="who decides (default: your login name)")
    add_dataset(add_command(commands, "verify", verify))
    add_dataset(add_command(commands, "shards", shards))


def curate(arguments: Namespace) -> None:
    """Turn sources into a dataset, or add them to one."""
    from pairloom.curation.config import parse_assignments

    options = {name: getattr(arguments, name) for name in ("config", "embed", "regions", "ocr", "workers")}
    options |= {"settings": parse_assignments(arguments.set), "presets": arguments.preset}
    if arguments.dry_run:
        estimate = pairloom.dry_run(arguments.sources, arguments.out, **options)
        show(estimate, text.estimate_text(estimate), arguments.json)
        return
    options |= {"exclude": arguments.exclude, "runner": arguments.runner, "scheduler": arguments.scheduler}
    beam_options = [f"--{option}" for option in arguments.beam_option]
    dataset = pairloom.curate(arguments.sources, arguments.out, beam_options=beam_options, **options)
    content = dataset.report()
    lines = text.headline(content), text.reasons_table(content), f"Report: {dataset.report_page}"
    show(content, "\n".join(filter(None, lines)), arguments.json)


def report(arguments: Namespace) -> None:
    """Count a dataset's pairs by verdict, reason and language."""
    dataset = pairloom.open_dataset(arguments.dataset, arguments.version)
    content = dataset.report()
    show(content, f"{text.full_text(content)}\n\nReport: {dataset.report_page}", arguments.json)


def explain(arguments: Namespace) -> None:
    """Tell what became of one URL, file, id or key, and why. Of a run, also when it trained on it."""
    from pairloom.explaining import explanation_text

    story = pairloom.explain(arguments.dataset, arguments.name, arguments.version)
    show(story, explanation_text(story), arguments.json)


def review(arguments: Namespace) -> None:
    """List the doubtful pairs, or record that two images are the same or different."""
    from pairloom.curation.dataset.explain import doubtful_pairs, image_key_of
    from pairloom.curation.dedup.reviews import record_review

    if arguments.decision and arguments.decision[2:] not in (["same"], ["different"]):
        raise pairloom.UsageError("write a decision as: pairloom review DATASET A B same (or different)")
    dataset = pairloom.open_dataset(arguments.dataset, arguments.version)
    if not arguments.decision:
        pairs = doubtful_pairs(dataset)
        show(pairs, "\n".join(map(text.doubt_text, pairs)) or "No pair is in doubt.", arguments.json)
        return
    first, second = (image_key_of(dataset, name) for name in arguments.decision[:2])
    same, who = arguments.decision[2] == "same", arguments.by or getpass.getuser()
    recorded = record_review(dataset.store, first, second, same, who).model_dump(mode="json")
    show(recorded, f"Recorded. It holds from the next version on: pairloom curate --out {dataset.url}", arguments.json)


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
