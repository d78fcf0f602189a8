"""The commands that explain and overrule what became of an image."""

import shlex
from argparse import Namespace
from typing import Any

import pairloom
from pairloom.cli.choices import choices_shown
from pairloom.cli.options import add_command, add_dataset, add_version
from pairloom.cli.output import show
from pairloom.cli.takedown import takedown_text
from pairloom.curation.report import text

_DECISIONS: dict[tuple[int, str], dict[str, Any]] = {
    (2, "same"): {"same": True},
    (2, "different"): {"same": False},
    (1, "keep"): {"keep": True},
    (1, "drop"): {"keep": False},
}


def add_commands(commands: Any) -> None:
    explaining = add_version(add_dataset(add_command(commands, "explain", explain, json=True), "a dataset or a run"))
    explaining.add_argument("name", metavar="KEY_OR_ORIGIN", help="a URL, path, FILE#ROW, your id, a key or a SHA-256")
    reviewing = add_version(add_dataset(add_command(commands, "review", review, json=True)))
    reviewing.add_argument(
        "decision",
        nargs="*",
        metavar="DECISION",
        help="A B same|different, or A keep|drop; images are named as for explain",
    )
    reviewing.add_argument("--by", metavar="NAME", help="who decides (default: your login name)")


def explain(arguments: Namespace) -> None:
    """Tell what became of one URL, file, id or key, and why. Of a run, also when it trained on it."""
    from pairloom.api.explain import explanation_text

    with choices_shown(arguments):
        story = pairloom.explain(arguments.dataset, arguments.name, arguments.version)
    show(story, explanation_text(story), arguments.json)


def review(arguments: Namespace) -> None:
    """List the images that wait for a review, or record a decision on them."""
    if not arguments.decision:
        pairs = pairloom.doubtful_pairs(arguments.dataset, arguments.version)
        show(pairs, "\n".join(map(_waiting_text, pairs)) or "No pair waits for a review.", arguments.json)
        return
    *names, word = arguments.decision
    if not (decision := _DECISIONS.get((len(names), word))):
        raise pairloom.UsageError("write a decision as: pairloom review DATASET A B same|different, or A keep|drop")
    with choices_shown(arguments):
        recorded = pairloom.review(arguments.dataset, *names, **decision, by=arguments.by, version=arguments.version)
    publish = shlex.join(["pairloom", "curate", "--out", arguments.dataset])
    if removal := recorded.get("takedown"):
        show(recorded, takedown_text(removal), arguments.json)
    else:
        show(recorded, f"Recorded. It holds from the next version on: {publish}", arguments.json)


def _waiting_text(pair: dict[str, Any]) -> str:
    if pair["reason"] == "placeholder_suspect":
        late = text.counted(pair["pairs"], "late pair")
        advice = "`keep` adds them, and `drop` drops the picture"
        return f"{pair['key']}  may be a placeholder, with {late} held out: {advice}\n  {pair['origin']}"
    lines = [text.doubt_text(pair), pair["origin"], pair["other_origin"] or "an example file"]
    if pair["reason"] == "takedown_suspect":
        lines.append("The first is held out, and the second was taken down: `different` restores, and `same` erases.")
    return "\n  ".join(lines)
