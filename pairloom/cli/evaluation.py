"""The commands that measure and use models."""

from argparse import ArgumentParser, Namespace
from typing import Any

import pairloom
from pairloom.cli.options import add_command, add_model
from pairloom.cli.output import show


def add_commands(commands: Any) -> None:
    evaluations = commands.add_parser("eval", help="Measure a model.").add_subparsers(required=True, metavar="KIND")
    command = add_model(add_command(evaluations, "retrieval", retrieval, json=True))
    command.add_argument("source", metavar="SOURCE", help="images with captions")
    command = add_model(add_command(evaluations, "zeroshot", zeroshot, json=True))
    command.add_argument("folder", metavar="CLASS_FOLDERS", help="a folder with one sub-folder for each class")
    _add_templates(command)
    command = add_model(add_command(commands, "classify", classify, json=True))
    command.add_argument("image", metavar="IMAGE")
    command.add_argument("labels", nargs="+", metavar="LABEL")
    _add_templates(command)


def retrieval(arguments: Namespace) -> None:
    """Recall at 1, 5 and 10 from image to text and back, for each language."""
    scores = pairloom.evaluate_retrieval(arguments.model, arguments.source, **_hardware(arguments))
    lines = [f"{'':24}{'image to text':>24}{'text to image':>24}"]
    lines.append(f"{'language':8}{'images':>8}{'texts':>8}" + f"{'R@1':>8}{'R@5':>8}{'R@10':>8}" * 2)
    for lang, score in scores.items():
        recalls = "".join(f"{value:8.3f}" for name, value in score.items() if "_to_" in name)
        lines.append(f"{lang:8}{score['images']:8,}{score['texts']:8,}{recalls}")
    show(scores, "\n".join(lines), arguments.json)


def zeroshot(arguments: Namespace) -> None:
    """Top-1 and top-5 accuracy, with the class folders' names as labels."""
    scores = pairloom.evaluate_zeroshot(
        arguments.model, arguments.folder, templates=arguments.template, **_hardware(arguments)
    )
    text = "top-1 {top1:.3f}, top-5 {top5:.3f} on {images:,} images in {classes:,} classes".format(**scores)
    show(scores, text, arguments.json)


def classify(arguments: Namespace) -> None:
    """Rank labels for one image, with the probability that each fits."""
    ranked = pairloom.classify(
        arguments.model, arguments.image, arguments.labels, templates=arguments.template, **_hardware(arguments)
    )
    show(ranked, "\n".join(f"{probability:.6f}  {label}" for label, probability in ranked.items()), arguments.json)


def _add_templates(command: ArgumentParser) -> None:
    command.add_argument("--template", action="append", help="a prompt with {} for the label; several are averaged")


def _hardware(arguments: Namespace) -> dict[str, Any]:
    return {"device": arguments.device, "precision": arguments.precision}
