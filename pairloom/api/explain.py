"""`explain`, of a dataset or of a run."""

from contextlib import suppress
from typing import Any

import pyarrow.compute as pc

from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.curation.core.locations import Location
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.reader import open_dataset
from pairloom.curation.report import explain as of_dataset
from pairloom.curation.report.text import counted, story_text
from pairloom.trainer.runs.run import is_run, open_run

_ROWS_SHOWN = 20


def explain(subject: Location, name: str, version: int | None = None) -> dict[str, Any]:
    """What became of one URL, file, id or key. Of a run, also each step that trained on it, with its scores."""
    if not is_run(Store(subject)):
        return of_dataset.explain(open_dataset(subject, version), name)
    subject = open_run(subject)
    pinned = subject.record.dataset_version
    if version not in (None, pinned):
        raise UsageError(f"this run trains on version {pinned} of its dataset")
    *others, last = subject.pins()
    for pin in others:
        with suppress(PairloomError):
            story = of_dataset.explain(open_dataset(pin.url, pin.version), name)
            break
    else:
        story = of_dataset.explain(open_dataset(last.url, last.version), name)
    # A pair that was taken down since has no sample any more, but still has its key.
    chosen = subject.selections_of({pair["sample"] or pair["key"] for pair in story["pairs"]} - {None})
    training = {"run": subject.url, "times": len(chosen), "last_step": pc.max(chosen["step"]).as_py()}
    return story | {"training": training | {"selections": chosen.slice(0, of_dataset.MAX_ROWS).to_pylist()}}


def explanation_text(story: dict[str, Any]) -> str:
    sections = [story_text(story)]
    for review in story["placeholder_reviews"]:
        decision = "a real picture" if review["keep"] else "a placeholder"
        sections.append("{who} found {key} {0} on {when}.".format(decision, **review))
    if story["near_misses"]:
        sections.append("\n  ".join(["These addresses nearly fit too:", *story["near_misses"]]))
    return "\n\n".join([*sections, _training_text(story["training"])] if "training" in story else sections)


def _training_text(training: dict[str, Any]) -> str:
    if not training["times"]:
        return "This run has not trained on it."
    lines = [f"This run trained on it {counted(training['times'], 'time')}, last at step {training['last_step']:,}."]
    lines.append(f"{'step':>9}{'score':>9}{'reference':>11}{'student loss':>14}  text")
    for row in training["selections"][:_ROWS_SHOWN]:
        score, reference, loss = (
            "" if row[name] is None else f"{row[name]:.3f}" for name in ("score", "reference_score", "student_loss")
        )
        lines.append(f"{row['step']:9,}{score:>9}{reference:>11}{loss:>14}  {row['text'] or ''}")
    return "\n".join(lines)
