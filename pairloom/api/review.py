"""`review`: lists doubtful pairs of images, and records decisions on them."""

import getpass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.locations import Location
from pairloom.curation.dataset.reader import Dataset, open_dataset
from pairloom.curation.dedup.reviews import read_reviews, record_review
from pairloom.curation.report import explain


def doubtful_pairs(dataset: Location, version: int | None = None) -> list[dict[str, Any]]:
    """The images that look alike, were kept apart, and wait for a review."""
    opened = open_dataset(dataset, version)
    decided = {review.pair for review in read_reviews(opened.store)}
    pairs = [pair for pair in explain.doubtful_pairs(opened) if frozenset((pair["key"], pair["other"])) not in decided]
    origins = _origins(opened, [pair[side] for pair in pairs for side in ("key", "other")]) if pairs else {}
    return [pair | {"origin": origins.get(pair["key"]), "other_origin": origins.get(pair["other"])} for pair in pairs]


def review(
    dataset: Location, first: str, second: str, *, same: bool, by: str | None = None, version: int | None = None
) -> dict[str, Any]:
    """Records that two images, named as for `explain`, are the same or different. The next `curate` applies it."""
    opened = open_dataset(dataset, version)
    first, second = (explain.image_key_of(opened, name) for name in (first, second))
    return record_review(opened.store, first, second, same, by or getpass.getuser()).model_dump(mode="json")


def _origins(dataset: Dataset, keys: list[str]) -> dict[str, str]:
    wanted = pc.field("key").isin(pa.array(keys))
    tables = (dataset.store.read_table(part.ledger.path, ["key", "origin"]) for part in dataset.manifest.parts)
    return {row["key"]: row["origin"] for table in tables for row in table.filter(wanted).to_pylist()}
