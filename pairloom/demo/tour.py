"""The demo: curates a faulty crawl, trains a model on it, and evaluates that model."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.api.curate import curate
from pairloom.api.train import train
from pairloom.curation.core.errors import UsageError
from pairloom.curation.core.presence import is_present
from pairloom.curation.core.progress import say
from pairloom.curation.report.text import headline, reasons_table
from pairloom.demo.crawl import HELD_OUT, write_crawl
from pairloom.trainer.reports.selection import selection_in_words, selection_of

_MARK = ".pairloom-demo"
_WRITTEN = ("crawl.parquet", "held-out.parquet", "dataset", "run")
_TRAINING = {
    "steps": 800,
    "batch_size": 64,
    # Milder than the recipe's augmentation, because every word and both shapes matter here.
    "augment": {"crop": 0.85, "tone": 0.1, "drop_patches": 0.25, "drop_tokens": 0},
}


def run_demo(folder: str | os.PathLike[str] = "pairloom-demo") -> str:
    """Curates drawn scenes in the folder, trains on them, and returns what it found in words."""
    root = Path(folder).resolve()
    _claim(root)
    say("1/4 Drawing a crawl with planted copies, wrong captions and broken images.")
    sample = write_crawl(root)
    say("2/4 Curating it with Beam.")
    dataset = curate(sample.crawl, root / "dataset", embed=True)
    say("3/4 Training a tiny model on Ray.")
    run = train(dataset, root / "run", recipe="tiny", settings=_TRAINING)
    say("4/4 Measuring it on new scenes.")
    # Imported late, because it loads torch, which this process has not needed until now.
    from pairloom.trainer.evaluation.retrieval import evaluate_retrieval

    scores = evaluate_retrieval(run.url, sample.held_out)

    samples, report = dataset.samples(), dataset.report()
    wrong = samples.filter(pc.is_in(samples["id"], pa.array(sorted(sample.wrong_ids))))["sample"]
    chosen_wrong = pc.mean(pc.is_in(run.selections()["sample"], wrong.combine_chunks()).cast(pa.int8())).as_py()
    recalls = ", ".join(f"{lang} {score['text_to_image_r10']:.0%}" for lang, score in scores.items())
    losses = run.metrics()["loss"].to_numpy()
    return f"""
What was removed
{headline(report)}
{reasons_table(report)}

What the model learned
{selection_in_words(selection_of(run))}
Wrong captions were {len(wrong) / len(samples):.0%} of the dataset and {chosen_wrong:.0%} of the chosen batches.
The loss fell from {losses[0]:.2f} to {losses[-20:].mean():.2f} in {len(losses)} steps.
A caption finds its scene among the first 10 of {HELD_OUT} new ones: {recalls} (chance is {10 / HELD_OUT:.0%}).

Run:    {run.url}
Report: {dataset.report_page}"""


def _claim(root: Path) -> None:
    """Marks the folder as the demo's. A user's own `dataset` may be there, and must not gain the drawn scenes."""
    if root.is_file():
        raise UsageError(f"{root} is a file; name a folder")
    if not is_present(root / _MARK) and (taken := [name for name in _WRITTEN if is_present(root / name)]):
        raise UsageError(f"{root / taken[0]} is not the demo's; name another folder")
    root.mkdir(parents=True, exist_ok=True)
    (root / _MARK).touch()
