"""The commands that explain and overrule what became of an image."""

import shlex
from argparse import Namespace
from typing import Any

import pairloom
from pairloom.cli.options import add_command, add_dataset, add_version
from pairloom.cli.output import show
from pairloom.curation.report import text


def add_commands(commands: Any) -> None:
    explaining = add_version(add_dataset(add_command(commands, "explain", explain, json=True), "a dataset or a run"))
    explaining.add_argument("name", metavar="KEY_OR_ORIGIN", help="a URL, path, FILE#ROW, your id, a key or a SHA-256")
    reviewing = add_version(add_dataset(add_command(commands, "review", review, json=True)))
    reviewing.add_argument("decision", nargs="*", metavar="A B same|different", help="two images, named as for explain")
    reviewing.add_argument("--by", metavar="NAME", help="who decides (default: your login name)")


def explain(arguments: Namespace) -> None:
    """Tell what became of one URL, file, id or key, and why. Of a run, also when it trained on it."""
    from pairloom.api.explain import explanation_text

    story = pairloom.explain(arguments.dataset, arguments.name, arguments.version)
    show(story, explanation_text(story), arguments.json)


def review(arguments: Namespace) -> None:
    """List the doubtful pairs, or record that two images are the same or different."""
    if not arguments.decision:
        pairs = pairloom.doubtful_pairs(arguments.dataset, arguments.version)
        lines = (f"{text.doubt_text(pair)}\n  {pair['origin']}\n  {pair['other_origin']}" for pair in pairs)
        show(pairs, "\n".join(lines) or "No pair waits for a review.", arguments.json)
        return
    if arguments.decision[2:] not in (["same"], ["different"]):
        raise pairloom.UsageError("write a decision as: pairloom review DATASET A B same (or different)")
    first, second, verdict = arguments.decision
    options = {"same": verdict == "same", "by": arguments.by, "version": arguments.version}
    recorded = pairloom.review(arguments.dataset, first, second, **options)
    publish = shlex.join(["pairloom", "curate", "--out", arguments.dataset])
    show(recorded, f"Recorded. It holds from the next version on: {publish}", arguments.json)
