"""A report's counts after a takedown, from the parts that it changed alone."""

from collections.abc import Iterable, Sequence
from typing import Any

from pairloom.curation.dataset.manifest import Content
from pairloom.curation.report.content import MAX_LISTED
from pairloom.curation.report.summary import Summary, combined


def difference(new: dict[str, Any], old: dict[str, Any]) -> dict[str, Any]:
    """Of two parts' counts. What is the same in both is left out."""
    changes: dict[str, Any] = {}
    for name, count in (old | new).items():
        if isinstance(count, dict):
            changes[name] = difference(new.get(name, {}), old.get(name, {}))
        else:
            changes[name] = new.get(name, 0) - old.get(name, 0)
    return {name: change for name, change in changes.items() if change}


def summary_of(counts: Iterable[dict[str, Any]], report: dict[str, Any]) -> Summary:
    """Their sum, with room for the report's examples."""
    summary = combined({"counts": each, "groups": [], "examples": {}} for each in counts)
    reasons = summary["counts"]["reasons"]
    return summary | {"examples": {name: [] for name in report["examples"] if sum(reasons.get(name, {}).values())}}


def recounted(content: Content, report: dict[str, Any], changes: Sequence[dict[str, Any]]) -> Summary | None:
    """What gives the report with these differences added. None if its short names do not tell two sources apart."""
    listed, paths = report["sources"], content.paths
    changed = {source for change in changes for source in change.get("sources", ())}
    names = {source: source if source in listed else paths.short_inside(source) for source in changed}
    for source, name in names.items():
        if name != source and (len(listed) >= MAX_LISTED or any(at.startswith(f"{name} (") for at in listed)):
            return None
    renamed = [at | {"sources": {names[name]: by for name, by in at.get("sources", {}).items()}} for at in changes]
    counts = (summary := summary_of([_counts_in(content, report), *renamed], report))["counts"]
    # A pair keeps its source and its host, so the largest of them, which the report lists, stay the largest.
    for name in ("sources", "hosts"):
        counts[name] = {largest: counts[name][largest] for largest in report[name]}
    for name in ("reasons", "languages"):
        counts[name] = {word: verdicts for word, verdicts in counts[name].items() if sum(verdicts.values())}
    for tally in (counts["text_issues"], counts["regions"].get("unread_texts", {})):
        for word in [word for word, count in tally.items() if not count]:
            del tally[word]
    return summary


def _counts_in(content: Content, report: dict[str, Any]) -> dict[str, Any]:
    as_reported = ("samples", "verdicts", "text_issues", "languages", "sources", "hosts")
    regions = report.get("regions") or {}
    return {name: report[name] for name in as_reported} | {
        **report["histograms"],
        **{name: report["duplicates"][name] for name in ("groups", "copies")},
        "samples_added": 0,
        "eval_overlaps": dict(
            zip((at.location for at in content.excluded), report["eval_overlaps"].values(), strict=False)
        ),
        "reasons": {reason: {report["reason_verdicts"][reason]: count} for reason, count in report["reasons"].items()},
        "regions": {name: regions[name] for name in regions if name not in ("model", "shown")},
    }
