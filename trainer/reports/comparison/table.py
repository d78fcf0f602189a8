"""The scores of a comparison, in one block for each evaluation set. Only the scores in a block can be compared."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from pairloom.trainer.config.evaluation import KINDS
from pairloom.trainer.runs.scores import set_description

Summary = Mapping[str, Mapping[str, Any]]
_LOWER_IS_BETTER = ("rmse", "relative_error", "mean_angle")


class ScoreRow(NamedTuple):
    name: str
    values: dict[str, float]
    """By run."""
    chance: float | None

    @property
    def language(self) -> str:
        """Empty for the score of a whole set."""
        return self.name.partition("/")[2]

    @property
    def best(self) -> list[str]:
        """No run if all score alike."""
        if len(distinct := set(self.values.values())) < 2:
            return []
        best = min(distinct) if self.name.endswith(_LOWER_IS_BETTER) else max(distinct)
        return [run for run, value in self.values.items() if value == best]


class ScoreBlock(NamedTuple):
    title: str
    rows: list[ScoreRow]


def set_key(run: str, identity: str | None) -> tuple[str | None, str]:
    """An unknown set is like no other run's."""
    return identity, "" if identity else run


def score_blocks(summary: Summary) -> list[ScoreBlock]:
    return [_block(summary, kind, runs) for kind in KINDS for runs in _runs_by_set(summary, kind)]


def differences(summary: Summary) -> dict[str, list[str]]:
    """For each run, in words, why a score of it is not set beside the others'."""
    notes: dict[str, list[str]] = {run: [] for run in summary}
    for kind in KINDS:
        groups = _runs_by_set(summary, kind)
        known = [runs for runs in groups if summary[runs[0]]["sets"][kind]["identity"]]
        for runs in groups:
            others = ", ".join(run for group in known if group is not runs for run in group)
            for run in runs:
                if runs not in known:
                    notes[run].append(
                        f"The {kind} set of {run} is unknown, so those scores are compared with no others."
                    )
                elif others:
                    notes[run].append(
                        f"The {kind} set of {run} differs from that of {others}, so they are not compared."
                    )
    return notes


def title_of(metric: str) -> str:
    return metric.removeprefix("eval_").replace("_", " ").replace("/", " in ")


def _runs_by_set(summary: Summary, kind: str) -> list[list[str]]:
    groups = defaultdict(list)
    for run, own in summary.items():
        if kind in own["sets"]:
            groups[set_key(run, own["sets"][kind]["identity"])].append(run)
    return list(groups.values())


def _block(summary: Summary, kind: str, runs: list[str]) -> ScoreBlock:
    about, scores = summary[runs[0]]["sets"][kind], {run: summary[run]["scores"] for run in runs}
    names = dict.fromkeys(name for own in scores.values() for name in own if name.startswith(f"eval_{kind}_"))
    rows = [
        ScoreRow(name, {run: own[name] for run, own in scores.items() if name in own}, about["chance"].get(name))
        for name in names
    ]
    return ScoreBlock(f"{kind}, {set_description(about['identity'], about['sizes'])}", rows)
