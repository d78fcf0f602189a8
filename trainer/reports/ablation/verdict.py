"""What the trials say: each policy's score with its interval, and which policy to use."""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from scipy.stats import t as student_t

from pairloom.trainer.reports.ablation.trials import Trial

BASELINE = "uniform"
TrialsByPolicy = Mapping[str, Sequence[Trial]]


def interval(values: Sequence[float]) -> dict[str, float]:
    """The mean, and the 95% interval around it."""
    mean, margin = fmean(values), float(student_t.ppf(0.975, len(values) - 1)) * stdev(values) / len(values) ** 0.5
    return {"mean": mean, "low": mean - margin, "high": mean + margin}


def summary(trials: TrialsByPolicy) -> dict[str, dict[str, Any]]:
    """Gains are paired by seed, which also decides the initial weights."""
    return {
        policy: {
            "steps": round(fmean(trial.steps for trial in own)),
            "seconds": fmean(trial.seconds for trial in own),
            "scores": [trial.score for trial in own],
            "score": interval([trial.score for trial in own]),
            "gain": interval([mine.score - plain.score for mine, plain in zip(own, trials[BASELINE], strict=True)]),
        }
        for policy, own in trials.items()
    }


def recommendation(at_equal_seconds: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Selection has to earn its cost: a policy is recommended only if it beats uniform batches beyond doubt."""
    ranked = sorted(at_equal_seconds, key=lambda policy: -at_equal_seconds[policy]["score"]["mean"])
    if proven := [policy for policy in ranked if at_equal_seconds[policy]["gain"]["low"] > 0]:
        gain = _points(at_equal_seconds[proven[0]]["gain"])
        return {"policy": proven[0], "because": f"In the same time, it scores {gain} above uniform batches."}
    if ranked[0] == BASELINE:
        return {"policy": BASELINE, "because": "In the same time, no other policy scores higher."}
    gain = _points(at_equal_seconds[ranked[0]]["gain"])
    doubt = f"In the same time, {ranked[0]} scores {gain} higher, which may be chance. More seeds or steps would tell."
    return {"policy": BASELINE, "because": doubt}


def _points(gain: Mapping[str, float]) -> str:
    return f"{100 * gain['mean']:.1f} points ({100 * gain['low']:.1f} to {100 * gain['high']:.1f})"
