"""Links as table rows: on their way between stages, and as the matches that a version records."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import pyarrow as pa
from pydantic import TypeAdapter

from pairloom.curation.dataset.schemas import MATCHES
from pairloom.curation.dedup.groups import Image, Link
from pairloom.curation.dedup.verification import Comparison

# An image's key and segment.
Placed = tuple[str, str]

_IMAGE = pa.struct([(name, pa.string() if kind is str else pa.int64()) for name, kind in Image.__annotations__.items()])
# `root` starts as the other image's key, and moves along the links to their end.
LINKS = pa.schema(
    [("key", pa.string()), ("root", pa.string()), ("image", _IMAGE), ("other", _IMAGE), ("comparison", pa.string())]
)
_COMPARISON = TypeAdapter(Comparison)


def links_table(links: Iterable[Link]) -> pa.Table:
    rows = [
        {"key": image.key, "root": other.key, "image": image, "other": other, "comparison": json.dumps(asdict(found))}
        for image, other, found in links
    ]
    return pa.Table.from_pylist(rows, LINKS)


def links_in(table: pa.Table) -> list[Link]:
    return [
        Link(Image(**row["image"]), Image(**row["other"]), _COMPARISON.validate_json(row["comparison"]))
        for row in table.to_pylist()
    ]


def match_row(image: Placed, verdict: str, reason: str, detail: dict[str, Any], other: Placed | None) -> dict[str, Any]:
    row = {"key": image[0], "home": image[1], "verdict": verdict, "reason": reason}
    return row | {
        "other": other and other[0],
        "other_home": other and other[1],
        "detail": json.dumps(detail, ensure_ascii=False),
    }


def match_of(link: Link) -> dict[str, Any]:
    same = link.comparison.verdict == "same"
    verdict, reason = ("merged", "near_duplicate") if same else ("doubtful", link.comparison.reason)
    return match_row(
        (link.image.key, link.image.home), verdict, reason, evidence(link.comparison), (link.other.key, link.other.home)
    )


def evidence(comparison: Comparison) -> dict[str, Any]:
    detail: dict[str, Any] = {
        "method": "aligned_pixels",
        "distance": round(max(0.0, 1 - comparison.agreement), 4),
        "overlap": round(min(comparison.shares), 2),
        "changed": round(comparison.changed, 3),
    }
    if comparison.verdict == "doubtful":
        detail["doubt"] = comparison.reason
    if edits := comparison.geometry + comparison.edits[0]:
        detail["edits"] = ", ".join(edits)
    return detail


def matches_table(rows: Iterable[dict[str, Any]]) -> pa.Table:
    order = [(name, "ascending") for name in ("key", "verdict", "other")]
    return pa.Table.from_pylist(list(rows), MATCHES).sort_by(order)
