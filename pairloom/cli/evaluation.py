"""The commands that measure and use models."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from statistics import fmean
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
    """Recall at 1, 5 and 10, and mAP, from image to text and back, for each language."""
    from pairloom.trainer.runs.scores import chance_key, is_score

    options = _given(arguments, "split", "images", *_HARDWARE)
    scores = pairloom.evaluate_retrieval(arguments.model, arguments.source, **options)
    names = list(filter(is_score, next(iter(scores.values()))))
    lines = [f"{'':24}{'image to text':>32}{'text to image':>32}"]
    lines.append(f"{'language':8}{'images':>8}{'texts':>8}" + f"{'R@1':>8}{'R@5':>8}{'R@10':>8}{'mAP':>8}" * 2)
    for lang, score in scores.items():
        lines.append(f"{lang:8}{score['images']:8,}{score['texts']:8,}" + "".join(f"{score[at]:8.3f}" for at in names))
    # Languages differ in their chance levels only if they differ in size.
    chance = {lang: "".join(f"{score[chance_key(at)]:8.3f}" for at in names) for lang, score in scores.items()}
    if len(scores) > 1:
        lines.append(f"{'mean':24}" + "".join(f"{fmean(own[at] for own in scores.values()):8.3f}" for at in names))
    if len(levels := set(chance.values())) == 1:
        lines.append(f"{'chance':24}{levels.pop()}")
    else:
        lines += [f"{f'chance in {lang}':24}{cells}" for lang, cells in chance.items()]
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
    from pairloom.trainer.reports.comparison.table import score_blocks, title_of

    settings = parse_assignments(arguments.set)
    runs = pairloom.compare(arguments.runs, arguments.out, settings=settings, config=arguments.config)
    width, blocks = 3 + max(8, *map(len, runs)), score_blocks(runs)

    def line(title: str, values: dict[str, float], best: Sequence[str] = (), chance: float | None = None) -> str:
        cells = [f"{'*' * (run in best)}{values[run]:.3f}" if run in values else "" for run in runs]
        cells.append("" if chance is None else f"{chance:.3f}")
        return (f"{title:34}" + "".join(cell.rjust(width) for cell in cells)).rstrip()

    lines = [f"{'':34}" + "".join(name.rjust(width) for name in [*runs, *["chance"] * bool(blocks)])]
    lines.append(line("loss", {name: run["scores"]["loss"] for name, run in runs.items() if "loss" in run["scores"]}))
    for title, rows in blocks:
        lines.append(title)
        lines += [line(f"  {title_of(row.name)}", row.values, row.best, row.chance) for row in rows if not row.language]
    if any(row.best for _, rows in blocks for row in rows if not row.language):
        lines.append("* is the best on that set.")
    if notes := [note for run in runs.values() for note in run["notes"]]:
        lines += [*notes, "To score these runs on one set, add a setting such as --set eval.retrieval=SOURCE."]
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
    from pairloom.trainer.runs.scores import chance_key, is_score

    lines = [
        f"{name:18}{scores[name]:.3f}  (chance {scores[chance_key(name)]:.3f})" for name in filter(is_score, scores)
    ]
    lines += [f"{name:18}{value:,}" for name, value in scores.items() if isinstance(value, int)]
    show(scores, "\n".join(lines), arguments.json)
