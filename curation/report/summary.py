"""What the report needs from one part, in a bounded size, and how such summaries add up."""

import json
import zlib
from collections import Counter
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.tables import look_up, runs
from pairloom.curation.fetching.urls import hosts_of
from pairloom.curation.report.regions import region_counts, region_examples

Summary = dict[str, Any]

VERDICTS = ("kept", "merged", "dropped", "failed")
SCORE_EDGES = [round(step / 100, 2) for step in range(-10, 31)]
SIDE_EDGES = [0, 32, 64, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 4096]
MAX_GROUPS = 12
MAX_COPIES_SHOWN = 5
MAX_EXAMPLES = 6
MAX_WITH_REGIONS = 12
MAX_NAMES = 2000
_SHOWN = ["origin", "text", "lang", "width", "height", "score", "reason", "detail", "key", "pack", "offset", "length"]


def summarize(pairs: pa.Table, survivors: pa.Table, added: int) -> Summary:
    copies = _copies(pairs)
    texts = pairs.filter(pc.field("text").is_valid())
    sides = pc.min_element_wise(survivors["width"], survivors["height"])
    overlaps = pairs.filter(pc.field("reason") == "eval_overlap").group_by(["origin", "detail"]).aggregate([])
    has_regions, has_ocr = (name in survivors.column_names for name in ("regions", "ocr_shrunk"))
    return {
        "counts": {
            "samples": len(survivors),
            "samples_added": added,
            "copies": len(copies),
            "groups": pc.count_distinct(copies["sample"]).as_py(),
            "verdicts": _tally(pairs["verdict"]),
            "reasons": _verdicts_by(pairs["reason"], pairs),
            "text_issues": _tally(pairs["text_issue"]),
            "languages": _verdicts_by(texts["lang"], texts),
            "sources": _verdicts_by(pc.struct_field(pc.extract_regex(pairs["source"], "^(?P<f>[^#]*)"), "f"), pairs),
            "hosts": _verdicts_by(hosts_of(pairs["origin"]), pairs),
            "eval_overlaps": Counter(json.loads(detail)["source"] for detail in overlaps["detail"].to_pylist()),
            "scores": _histogram(pairs["score"], SCORE_EDGES),
            "short_sides": _histogram(sides, SIDE_EDGES),
            "ocr_shrunk": pc.sum(survivors["ocr_shrunk"], min_count=0).as_py() if has_ocr else 0,
            "regions": region_counts(survivors) if has_regions else {},
        },
        "with_regions": region_examples(survivors, MAX_WITH_REGIONS) if has_regions else [],
        "groups": _groups(copies, survivors),
        "examples": _examples(pairs),
    }


def combined(summaries: Iterable[Summary]) -> Summary:
    counts: dict[str, Any] = {}
    groups: list[dict[str, Any]] = []
    examples: dict[str, list[dict[str, Any]]] = {}
    with_regions: list[dict[str, Any]] = []
    for summary in summaries:
        _add(counts, summary["counts"])
        if len(counts["hosts"]) > 10 * MAX_NAMES:
            counts["hosts"] = largest_first(counts["hosts"], MAX_NAMES)
        groups = _notable([*groups, *summary["groups"]])
        with_regions = sorted([*with_regions, *summary.get("with_regions", [])], key=itemgetter("key"))[
            :MAX_WITH_REGIONS
        ]
        for reason, rows in summary["examples"].items():
            examples[reason] = _drawn([*examples.get(reason, []), *rows])
    return {"counts": counts, "groups": groups, "examples": examples, "with_regions": with_regions}


def largest_first(funnels: dict[str, dict[str, int]], limit: int | None = None) -> dict[str, dict[str, int]]:
    return dict(sorted(funnels.items(), key=lambda item: (-sum(item[1].values()), item[0]))[:limit])


def _add(total: dict[str, Any], counts: dict[str, Any]) -> None:
    for name, count in counts.items():
        if isinstance(count, dict):
            _add(total.setdefault(name, {}), count)
        else:
            total[name] = total.get(name, 0) + count


def _tally(column: pa.ChunkedArray) -> dict[str, int]:
    return {row["values"]: row["counts"] for row in column.drop_null().value_counts().to_pylist()}


def _verdicts_by(names: pa.ChunkedArray, pairs: pa.Table) -> dict[str, dict[str, int]]:
    table = pa.table({"name": names, "verdict": pairs["verdict"]}).drop_null()
    funnels: dict[str, dict[str, int]] = {}
    for row in table.group_by(["name", "verdict"], use_threads=False).aggregate([([], "count_all")]).to_pylist():
        funnels.setdefault(row["name"], {})[row["verdict"]] = row["count_all"]
    return largest_first(funnels, MAX_NAMES)


def _histogram(values: pa.ChunkedArray, edges: list[Any]) -> dict[str, int]:
    """Counts by lower edge. The outer bins take whatever lies beyond them."""
    bins = np.digitize(values.drop_null().to_numpy(), edges[1:])
    return dict(zip(map(str, edges), np.bincount(bins, minlength=len(edges)).tolist(), strict=True))


def _copies(pairs: pa.Table) -> pa.Table:
    """One row for each merged origin, ordered by sample."""
    merged = pairs.filter((pc.field("verdict") == "merged") & (pc.field("reason") != "repeated_pair"))
    firsts = merged.group_by(["sample", "origin"], use_threads=False).aggregate([("position", "min")])
    return look_up(firsts["position_min"], merged, "position").sort_by("sample")


def _groups(copies: pa.Table, survivors: pa.Table) -> list[dict[str, Any]]:
    samples, reasons = copies["sample"].to_pylist(), copies["reason"].to_pylist()
    groups = _notable(
        [
            {
                "sample": samples[rows.start],
                "images": len(rows) + 1,
                "near": any(reasons[row] != "exact_duplicate" for row in rows),
                "copies": rows,
            }
            for rows in runs(copies["sample"])
        ]
    )
    for group in groups:
        # Edited copies are what a reviewer needs to see.
        shown = sorted(group["copies"], key=lambda row: reasons[row] == "exact_duplicate")[:MAX_COPIES_SHOWN]
        group["copies"] = copies.select(_SHOWN).take(shown).to_pylist()
        group["survivor"] = survivors.filter(pc.field("sample") == group["sample"]).select(_SHOWN).to_pylist()[0]
    return groups


def _notable(groups: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The largest groups, and the largest of those that hold an edited copy."""
    ranked = sorted(groups, key=lambda group: (-group["images"], group["sample"]))
    largest = MAX_GROUPS // 3
    return ranked[:largest] + sorted(ranked[largest:], key=lambda group: not group["near"])[: MAX_GROUPS - largest]


def _examples(pairs: pa.Table) -> dict[str, list[dict[str, Any]]]:
    lost = pairs.filter(pc.field("sample").is_null())
    examples = {}
    for reason in lost["reason"].unique().to_pylist():
        rows = lost.filter(pc.field("reason") == reason).select(_SHOWN)
        examples[reason] = _drawn(rows.take(np.linspace(0, len(rows) - 1, 4 * MAX_EXAMPLES, dtype=int)).to_pylist())
    return examples


def _drawn(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A few rows of different origins, chosen by hash so that the choice is the same every time."""
    by_origin = {row["origin"]: row for row in rows}
    return [by_origin[at] for at in sorted(by_origin, key=lambda at: zlib.crc32(at.encode()))[:MAX_EXAMPLES]]
