"""Which selection a run really carried out. Its settings do not tell: `learnability` may never ask the student."""

from collections.abc import Mapping
from typing import Any

import pyarrow.compute as pc

from pairloom.trainer.runs.run import Run


def selection_of(run: Run) -> dict[str, Any]:
    metrics, mixture, settings = run.metrics(), run.mixture(), run.record.settings.selection
    # A step has a staleness only if a copy of the student scored it.
    asked = len(metrics) - metrics["staleness"].null_count
    return {
        "policy": settings.policy,
        "filter_ratio": settings.filter_ratio,
        "student_asked": asked > 0,
        "steps_with_student": asked,
        "steps": len(metrics),
        **{count: pc.sum(mixture[count]).as_py() or 0 for count in ("offered", "ruled_out")},
    }


def selection_in_words(selection: Mapping[str, Any]) -> str:
    if selection["student_asked"]:
        student = "The student was asked in {steps_with_student:,} of {steps:,} steps."
    elif selection["policy"] == "learnability" and selection["filter_ratio"] is None:
        student = "The student was not asked, because this run repeats its data too often."
    else:
        student = "The student was not asked."
    screen = " The reference ruled out {ruled_out:,} of {offered:,} pairs." * (selection["policy"] == "learnability")
    return f"Selection: {{policy}}. {student}{screen}".format(**selection)
