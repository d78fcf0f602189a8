"""A version's report as JSON."""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import Content, Manifest
from pairloom.curation.report.summary import MAX_GROUPS, VERDICTS, Summary, largest_first

FORMAT = 1
MAX_LISTED = 50


def report_of(store: Store, content: Content, summary: Summary, previous: Manifest | None) -> dict[str, Any]:
    counts = summary["counts"]
    earlier = previous.parts if previous else []
    earlier_sources = {source.location for source in previous.sources} if previous else set()
    pairs = sum(counts["verdicts"].values())
    return {
        "format": FORMAT,
        "dataset": store.url(),
        "pairs": pairs,
        "samples": counts["samples"],
        "shards": sum(part.shard is not None for part in content.parts),
        "verdicts": _funnel(counts["verdicts"]),
        "reasons": {reason: sum(by.values()) for reason, by in largest_first(counts["reasons"]).items()},
        "reason_verdicts": {reason: next(iter(by)) for reason, by in counts["reasons"].items()},
        "text_issues": counts["text_issues"],
        "languages": _funnels(counts["languages"], None),
        "sources": _funnels(counts["sources"], MAX_LISTED),
        "hosts": _funnels(counts["hosts"], MAX_LISTED),
        "eval_overlaps": {source.location: 0 for source in content.excluded} | counts["eval_overlaps"],
        "histograms": {name: counts[name] for name in ("scores", "short_sides")},
        "duplicates": {"groups": counts["groups"], "copies": counts["copies"], "shown": summary["groups"]},
        "doubtful": dict(summary.get("doubtful") or doubtful_in(store, content.matches)),
        "regions": content.detector
        and counts["regions"] | {"model": content.detector.model, "shown": summary["with_regions"]},
        "examples": summary["examples"],
        "changes": {
            "since": previous.version if previous else None,
            "pairs": pairs - sum(part.pair_count for part in earlier),
            "samples_added": counts["samples_added"],
            "samples_removed": sum(part.sample_count for part in earlier) + counts["samples_added"] - counts["samples"],
            "sources_added": [s.location for s in content.sources if s.location not in earlier_sources][:MAX_LISTED],
            "settings": {
                key: [previous.settings[key], value]
                for key, value in content.settings.items()
                if previous and previous.settings.get(key, value) != value
            },
        },
        "reference": content.reference and content.reference.model_dump(),
    }


def same_doubts(store: Store, matches: Sequence[str], others: Sequence[str]) -> bool:
    """Whether two versions' MATCHES tables leave the same pairs in doubt. Their other rows show in the ledger."""
    first, second = (
        {(row["key"], row["other"]) for path in set(own) - set(rest) for row in _doubts(store, path).to_pylist()}
        for own, rest in ((matches, others), (others, matches))
    )
    return first == second


def _doubts(store: Store, path: str) -> pa.Table:
    return store.read_table(path).filter(pc.field("verdict") == "doubtful")


def _funnel(verdicts: dict[str, int]) -> dict[str, int]:
    return {verdict: verdicts.get(verdict, 0) for verdict in VERDICTS}


def _funnels(funnels: dict[str, dict[str, int]], limit: int | None) -> dict[str, dict[str, int]]:
    return {name: _funnel(verdicts) for name, verdicts in largest_first(funnels, limit).items()}


def doubtful_in(store: Store, matches: Iterable[str], known: dict[str, Any] | None = None) -> dict[str, Any]:
    """How many pairs these MATCHES tables leave in doubt, and a few of them. `known` is the same for other tables."""
    count, shown = (known["pairs"], known["shown"]) if known else (0, [])
    for path in matches:
        doubtful = _doubts(store, path).sort_by([("key", "ascending"), ("other", "ascending")])
        count += len(doubtful)
        shown = sorted(shown + doubtful.slice(0, MAX_GROUPS).to_pylist(), key=itemgetter("key", "other"))[:MAX_GROUPS]
    return {"pairs": count, "shown": shown}
