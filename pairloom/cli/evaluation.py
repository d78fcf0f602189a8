"""The commands that measure and use models."""

from argparse import ArgumentParser, Namespace
from typing import Any

import pairloom
from pairloom.cli.options import add_command, add_device, add_group, add_model, add_settings
from pairloom.cli.output import show

_HARDWARE = ("device", "precision")
_CLASS_FOLDERS = "a folder with one sub-folder for each class"
_DENSE_KINDS = {
    "segmentation": ("Mean IoU", "COCO instances, or a folder with images/ and labels/"),
    "depth": ("Depth error", "a folder with images/ and depth/"),
    "normals": ("Surface normals' error", "a folder with images/ and normals/"),
}


def add_commands(commands: Any) -> None:
    evaluations = add_group(commands, "eval", "Measure a model: retrieval, classes, dense probes or boxes.", "KIND")
    command = add_model(add_command(evaluations, "retrieval", retrieval, json=True))
    command.add_argument("source", metavar="SOURCE", help="images with captions, or an XM3600 or Karpathy file")
    command.add_argument("--split", default="test", help="of a Karpathy file (default: test)")
    _add_images(command)

    command = add_model(add_command(evaluations, "zeroshot", zeroshot, json=True))
    command.add_argument("folder", metavar="CLASS_FOLDERS", help=_CLASS_FOLDERS)
    command.add_argument("--labels", metavar="FILE", help="on each line a sub-folder, a comma or tab, and its label")
    _add_prompts(command)

    command = add_model(add_command(evaluations, "linear", linear, json=True))
    command.add_argument("folder", metavar="CLASS_FOLDERS", help=_CLASS_FOLDERS)
    _add_test(command)

    for kind, (score, data) in _DENSE_KINDS.items():
        about = f"{score} of a linear head on the frozen patch features."
        command = add_model(add_command(evaluations, kind, dense, json=True, about=about))
        command.set_defaults(kind=kind, ignore=None)
        command.add_argument("data", metavar="DATA", help=data)
        _add_test(command)
        _add_images(command)
        if kind == "segmentation":
            command.add_argument(
                "--ignore", type=int, metavar="N", help="the unlabelled value (default: 255 in 8 bits)"
            )

    command = add_command(evaluations, "referring", referring, json=True)
    command.add_argument("run", metavar="RUN", help="a run that trained a decoder")
    command.add_argument("source", metavar="SOURCE", help="a dataset with regions, or JSON Lines: image, phrase, box")
    add_device(command)
    _add_images(command)

    command = add_model(add_command(commands, "classify", classify, json=True))
    command.add_argument("image", metavar="IMAGE", help="an image file")
    command.add_argument("labels", nargs="+", metavar="LABEL", help="in any language that the model reads")
    _add_prompts(command)

    command = add_command(commands, "compare", compare, json=True)
    command.add_argument("runs", nargs="+", metavar="RUN", help="up to eight")
    command.add_argument("--out", default="comparison.html", metavar="FILE", help="the page (default: comparison.html)")
    add_settings(command)


def retrieval(arguments: Namespace) -> None:
    """Recall at 1, 5 and 10 from image to text and back, for each language."""
    options = _given(arguments, "split", "images", *_HARDWARE)
    scores = pairloom.evaluate_retrieval(arguments.model, arguments.source, **options)
    lines = [f"{'':24}{'image to text':>24}{'text to image':>24}"]
    lines.append(f"{'language':8}{'images':>8}{'texts':>8}" + f"{'R@1':>8}{'R@5':>8}{'R@10':>8}" * 2)
    for lang, score in scores.items():
        recalls = "".join(f"{value:8.3f}" for name, value in score.items() if "_to_" in name)
        lines.append(f"{lang:8}{score['images']:8,}{score['texts']:8,}{recalls}")
    if len(scores) > 1:
        columns = ([score[name] for score in scores.values()] for name in score if "_to_" in name)
        lines.append(f"{'mean':24}" + "".join(f"{sum(column) / len(column):8.3f}" for column in columns))
    show(scores, "\n".join(lines), arguments.json)


def zeroshot(arguments: Namespace) -> None:
    """Top-1 and top-5 accuracy, with the class folders' names as labels."""
    options = _given(arguments, "templates", "language", "labels", *_HARDWARE)
    _show_scores(pairloom.evaluate_zeroshot(arguments.model, arguments.folder, **options), arguments)


def linear(arguments: Namespace) -> None:
    """Top-1 and top-5 accuracy of a linear classifier on the frozen image embeddings."""
    options = _given(arguments, "test", *_HARDWARE)
    _show_scores(pairloom.evaluate_linear(arguments.model, arguments.folder, **options), arguments)


def dense(arguments: Namespace) -> None:
    options = _given(arguments, "test", "images", "ignore", *_HARDWARE)
    _show_scores(pairloom.evaluate_dense(arguments.model, arguments.kind, arguments.data, **options), arguments)


def referring(arguments: Namespace) -> None:
    """How often a run's decoder finds the box that a phrase names."""
    options = _given(arguments, "images", "device")
    _show_scores(pairloom.evaluate_referring(arguments.run, arguments.source, **options), arguments)


def classify(arguments: Namespace) -> None:
    """Rank labels for one image, with the probability that each fits."""
    options = _given(arguments, "templates", "language", *_HARDWARE)
    ranked = pairloom.classify(arguments.model, arguments.image, arguments.labels, **options)
    show(ranked, "\n".join(f"{probability:.6f}  {label}" for label, probability in ranked.items()), arguments.json)


def compare(arguments: Namespace) -> None:
    """Write a page with the runs' curves, by examples and by seconds, and their final scores."""
    from pairloom.curation.core.config import parse_assignments
    from pairloom.trainer.reports.comparison.page import score_names, title_of

    settings = parse_assignments(arguments.set)
    runs = pairloom.compare(arguments.runs, arguments.out, settings=settings, config=arguments.config)
    rows = {"": list(runs)}
    for name in (name for name in score_names(runs) if "/" not in name):
        rows[title_of(name)] = [f"{run['scores'][name]:.3f}" if name in run["scores"] else "" for run in runs.values()]
    width = 2 + max(8, *map(len, runs))
    lines = [f"{title:32}" + "".join(cell.rjust(width) for cell in cells) for title, cells in rows.items()]
    show(runs, "\n".join([*lines, f"Page: {arguments.out}"]), arguments.json)


def _add_prompts(command: ArgumentParser) -> None:
    about = "a prompt with {} for the label, or @FILE with one on each line; several are averaged"
    command.add_argument("--template", dest="templates", metavar="TEMPLATE", action="append", help=about)
    command.add_argument("--language", metavar="CODE", help="use this language's built-in prompts")


def _add_test(command: ArgumentParser) -> None:
    command.add_argument("--test", metavar="DATA", help="score on these (default: every fifth image is held out)")


def _add_images(command: ArgumentParser) -> None:
    command.add_argument("--images", metavar="FOLDER", help="where the images are, if they are not found")


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def _show_scores(scores: dict[str, float], arguments: Namespace) -> None:
    lines = (f"{name:18}{value:{',' if isinstance(value, int) else '.3f'}}" for name, value in scores.items())
    show(scores, "\n".join(lines), arguments.json)
