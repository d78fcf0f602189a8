"""The images that a version holds out until a person decides."""

import json
from collections.abc import Collection
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.dedup import placeholders
from pairloom.curation.dedup.reviews import read_placeholder_reviews, read_reviews
from pairloom.curation.takedown import suspects
from pairloom.curation.takedown.removals import Takedowns

HELD = (suspects.REASON, placeholders.SUSPECT)
_COLUMNS = ["key", "origin", "id", "text", "width", "height", "reason", "detail", "position", "home"]


def held_images(dataset: Dataset, reasons: Collection[str] = HELD) -> dict[str, list[dict[str, Any]]]:
    """By key, the undecided images that have ledger rows with these reasons, and those rows."""
    if not dataset.report()["reasons"].keys() & reasons:
        return {}
    store = dataset.store
    restored, judged = Takedowns.read(store).restored(read_reviews(store)), read_placeholder_reviews(store)
    images: dict[str, list[dict[str, Any]]] = {}
    for part in dataset.manifest.parts:
        held = pc.field("reason").isin(list(reasons))
        if store.read_table(part.ledger.path, ["reason"]).filter(held):
            for row in store.read_table(part.ledger.path, _COLUMNS).filter(held).to_pylist():
                if (key := placeholders.judged_key(row)) not in (restored if removed_key(row) else judged):
                    images.setdefault(key, []).append(row)
    return images


def origins_of(dataset: Dataset, keys: Collection[str | None]) -> dict[str | None, str]:
    if not (keys := set(keys) - {None}):
        return {}
    wanted = pc.field("key").isin(pa.array(keys))
    tables = (dataset.store.read_table(part.ledger.path, ["key", "origin"]) for part in dataset.manifest.parts)
    return {row["key"]: row["origin"] for table in tables for row in table.filter(wanted).to_pylist()}


def removed_key(row: dict[str, Any]) -> str | None:
    return json.loads(row["detail"])["removed"] if row["reason"] == suspects.REASON else None
