"""The commands that train and use models."""

from argparse import Namespace
from typing import Any

import pairloom
from pairloom.cli.output import show


def train(arguments: Namespace) -> None:
    """Train an encoder on a dataset, or resume a run."""
    from pairloom.curation.config import parse_assignments
    from pairloom.trainer.logs import last_metrics

    run = pairloom.train(
        arguments.dataset,
        arguments.out,
        recipe=arguments.recipe,
        settings=parse_assignments(arguments.set),
        config=arguments.config,
        address=arguments.address,
    )
    if last := last_metrics(run.store):
        print("Trained {step:,} steps on {examples:,} pairs in {seconds:,.0f} s; last loss {loss:.3f}.".format(**last))
    print(f"Run: {run.url}")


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


def demo(arguments: Namespace) -> None:
    """Curate drawn scenes, train on them and measure the result."""
    from pairloom.demo.tour import run_demo

    print(run_demo(arguments.folder))


def _hardware(arguments: Namespace) -> dict[str, Any]:
    return {"device": arguments.device, "precision": arguments.precision}
