"""Stops a version that would be empty, or would lose much of the dataset for no reason that the user gave."""

from typing import Any

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.report.reasons import MEANINGS
from pairloom.curation.report.summary import largest_first

_MUCH, _FEWEST = 0.2, 5
# What comes of images that were overwritten with nothing, or with one notice.
_SPOILED = ("blank_image", "exact_duplicate", "image_too_small", "placeholder")


def check_not_empty(counts: dict[str, Any]) -> None:
    if counts.get("samples"):
        return
    losses = [
        f"{sum(verdicts.values()):,} {next(iter(verdicts))} as {reason}"
        + (f" ({MEANINGS[reason]})" if reason in MEANINGS else "")
        for reason, verdicts in largest_first(counts.get("reasons", {})).items()
    ]
    raise PairloomError(f"nothing was published, because no sample is left: {'; '.join(losses) or 'there are no rows'}")


def check_losses(report: dict[str, Any], earlier: dict[str, Any]) -> None:
    """An edit takes rows away and a setting drops them. An accident leaves the rows, and spoils their images."""
    removed = report["changes"]["samples_removed"]
    if removed <= _MUCH * earlier["samples"] or (removed < _FEWEST and 2 * removed <= earlier["samples"]):
        return
    spoiled = () if report["changes"]["settings"] else _SPOILED
    more = {
        reason: count - earlier["reasons"].get(reason, 0)
        for reason, count in report["reasons"].items()
        if report["reason_verdicts"][reason] == "failed" or reason in spoiled
    }
    if 2 * sum(count for count in more.values() if count > 0) > removed:
        causes = ", ".join(f"{count:,} more as {reason}" for reason, count in more.items() if count > 0)
        raise PairloomError(
            f"nothing was published: {removed:,} of {earlier['samples']:,} samples would be lost, and no edit or "
            f"setting explains it (pairs: {causes}); mend the images, or add --allow-loss"
        )
