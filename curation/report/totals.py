"""Adds up a version's summaries as a tree, so that the next version reads only the branches that it has changed."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import Part
from pairloom.curation.report.content import doubtful_in
from pairloom.curation.report.summary import MAX_NAMES, Summary, combined, largest_first

BRANCHES = 16
_DOUBTFUL = "doubtful"


class Totals(NamedTuple):
    summary: Summary
    stored: dict[str, str]
    """For the next version: the paths of summaries, by a part's ledger or by a branch's digest."""


def stage_summary(store: Store, summary: dict[str, Any]) -> str:
    """A summary quotes texts, so it goes where a takedown deletes it, and never into a job's scratch folder."""
    return store.put("staging/summaries", ".json", json.dumps(summary).encode()).path


def totals_of(store: Store, parts: Sequence[Part], fresh: Mapping[str, str], earlier: Mapping[str, str]) -> Totals:
    """`fresh` has the summaries of the parts that this job has written, by ledger. `earlier` is what was stored."""
    stored = {part.ledger.path: fresh.get(part.ledger.path) or earlier[part.ledger.path] for part in parts}
    paths, added = list(stored.values()), dict.fromkeys(fresh.values(), 0)

    def read(path: str) -> Summary:
        summary = store.read_json(path)
        if path in added:
            added[path] = summary["counts"]["samples_added"]
        return summary

    def joined(branches: list[str]) -> str:
        if not (path := earlier.get(name := digest(branches))) or not added.keys().isdisjoint(branches):
            summary = combined(map(read, branches))
            summary["counts"]["hosts"] = largest_first(summary["counts"]["hosts"], MAX_NAMES)
            path = stage_summary(store, summary)
        stored[name] = path
        return path

    while len(paths) > BRANCHES:
        paths = [joined(paths[at : at + BRANCHES]) for at in range(0, len(paths), BRANCHES)]
    summary = combined(map(read, paths))
    # Carried summaries count what an earlier version added.
    summary["counts"]["samples_added"] = sum(added.values())
    return Totals(summary, stored)


def with_doubts(
    store: Store, totals: Totals, matches: Sequence[str], before: Sequence[str], earlier: Mapping[str, str]
) -> Totals:
    """Adds the doubtful pairs. `before` has the MATCHES tables of the version for which `earlier` was stored."""
    known = store.read_json(earlier[_DOUBTFUL]) if _DOUBTFUL in earlier and set(before) <= set(matches) else None
    doubtful = doubtful_in(store, set(matches) - set(before), known) if known else doubtful_in(store, matches)
    return Totals(totals.summary | {_DOUBTFUL: doubtful}, totals.stored | {_DOUBTFUL: stage_summary(store, doubtful)})
