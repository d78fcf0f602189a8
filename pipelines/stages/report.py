"""Stores the report that goes with a version."""

import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.blobs import Blob
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import Content, Manifest
from pairloom.curation.dataset.packs import is_readable
from pairloom.curation.report.page import render_page
from pairloom.curation.takedown.erasing import shown_rows
from pairloom.curation.takedown.removals import REASON

_SHOWN_COLUMNS = ["key", "origin", "text", "reason"]


def store_report(store: Store, report: dict[str, Any], content: Content) -> dict[str, Blob]:
    """Gives the manifest's fields for it."""

    ledgers = {segment: part.ledger.path for part in content.parts for segment in part.segments}

    def image(key: str, segment: str) -> dict[str, Any]:
        """With its first pair, whose reason may say that it must not be shown."""
        tables = store.read_table(content.dedup["images"][segment]), store.read_table(ledgers[segment], _SHOWN_COLUMNS)
        staged, pairs = (table.filter(pc.field("key") == key).slice(0, 1).to_pylist() for table in tables)
        return staged[0] | (pairs[0] if pairs else {})

    report["doubtful"]["shown"] = [
        {
            "first": image(match["key"], match["home"]),
            "second": image(match["other"], match["other_home"]) | {"detail": match["detail"]},
        }
        for match in report["doubtful"]["shown"]
    ]
    return _stored(store, report, content)


def restate_report(store: Store, manifest: Manifest, report: dict[str, Any]) -> Manifest:
    """For a report whose examples come from an earlier one, so that their staged pixels may be gone."""
    if rows := [row for row in shown_rows(report) if row["pack"]]:
        addresses = pa.table({name: [row[name] for row in rows] for name in ("pack", "offset", "length")})
        for row, readable in zip(rows, is_readable(store, addresses).to_pylist(), strict=True):
            row["pack"] = row["pack"] if readable else None
    return manifest.model_copy(update=_stored(store, report, manifest))


def _stored(store: Store, report: dict[str, Any], content: Content) -> dict[str, Blob]:
    report = content.paths.short_inside(report)
    report["examples"].pop(REASON, None)
    folder = f"reports/{report['version']:06}"
    page = store.put(folder, ".html", render_page(store, report).encode())
    return {"report": store.put(folder, ".json", json.dumps(report).encode()), "report_page": page}
