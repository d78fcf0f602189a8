"""Adds up the parts' summaries, and stores the report that goes with a version."""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow.compute as pc

from pairloom.curation.report.page import render_page
from pairloom.curation.storage import Blob, Store
from pairloom.pipelines.job import Home


def store_report(store: Store, report: dict[str, Any], images: Sequence[Home]) -> tuple[Blob, Blob]:
    tables = {home.name: home.table for home in images}

    def image(key: str, home: str) -> dict[str, Any]:
        return store.read_table(tables[home]).filter(pc.field("key") == key).to_pylist()[0]

    report["doubtful"]["shown"] = [
        {
            "first": image(match["key"], match["home"]),
            "second": image(match["other"], match["other_home"]) | {"detail": match["detail"]},
        }
        for match in report["doubtful"]["shown"]
    ]
    folder = f"reports/{report['version']:06}"
    page = store.put(folder, ".html", render_page(store, report).encode())
    return store.put(folder, ".json", json.dumps(report).encode()), page
