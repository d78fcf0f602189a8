"""The story of one URL, file, user id or key."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.credentials import without_password
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.dataset.manifest import Part
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.dataset.schemas import LEDGER
from pairloom.curation.dedup.reviews import read_reviews

MAX_ROWS = 200
NAMING_COLUMNS = ["origin", "final_url", "source", "id", "key", "sample", "sha256"]


def spellings_of(name: str) -> list[str]:
    return sorted({name, without_password(name.strip()), os.path.abspath(name), os.path.realpath(name)})


def pairs_named(dataset: Dataset, name: str) -> list[tuple[Part, pa.Table]]:
    """The ledger rows that answer to the name, by part. If none does, those whose file or URL ends in it."""
    spellings = pa.array(spellings_of(name))
    found = _search(dataset, NAMING_COLUMNS, lambda column: pc.is_in(column, spellings))
    if found := found or _search(dataset, ["origin"], lambda column: pc.ends_with(column, f"/{name}")):
        return found
    raise PairloomError(f"version {dataset.version} has no pair whose URL, path, source, id, key or SHA-256 is {name}")


def _search(
    dataset: Dataset, columns: list[str], matches: Callable[[pa.ChunkedArray], pa.ChunkedArray]
) -> list[tuple[Part, pa.Table]]:
    def search(part: Part) -> pa.Table | None:
        found = reduce(pc.or_, map(matches, dataset.store.read_table(part.ledger.path, columns).columns))
        return dataset.store.read_table(part.ledger.path, LEDGER.names).filter(found) if pc.any(found).as_py() else None

    with ThreadPoolExecutor() as pool:
        results = zip(dataset.manifest.parts, pool.map(search, dataset.manifest.parts), strict=True)
        return [(part, rows) for part, rows in results if rows]


def image_key_of(dataset: Dataset, name: str) -> str:
    keys = {key for _, rows in pairs_named(dataset, name) for key in rows["key"].drop_null().to_pylist()}
    if name in keys or len(keys) == 1:
        return name if name in keys else keys.pop()
    raise PairloomError(f"{name} stands for {len(keys)} images; `pairloom explain` shows their keys")


def explain(dataset: Dataset, name: str) -> dict[str, Any]:
    """The pairs that answer to the name, the samples that stand for them, and what was doubted or reviewed."""
    found = pairs_named(dataset, name)
    pairs = pa.concat_tables(rows for _, rows in found).sort_by("position")
    shown = pairs.slice(0, MAX_ROWS).drop_columns("position").to_pylist()
    keys = {pair["key"] for pair in shown} - {None}
    wanted = pa.array({pair["sample"] for pair in shown} - {None}, pa.string())
    return {
        "version": dataset.version,
        "pair_count": len(pairs),
        "pairs": shown,
        "samples": [sample for part, _ in found for sample in _samples(dataset, part, wanted)],
        "doubtful": [pair for pair in doubtful_pairs(dataset) if {pair["key"], pair["other"]} & keys],
        "reviews": [review.model_dump(mode="json") for review in read_reviews(dataset.store) if review.pair & keys],
    }


def doubtful_pairs(dataset: Dataset) -> list[dict[str, Any]]:
    """Images that look alike but were kept apart."""
    tables = (
        dataset.store.read_table(path, ["key", "other", "detail", "verdict"]) for path in dataset.manifest.matches
    )
    doubtful = pc.field("verdict") == "doubtful"
    return [pair for table in tables for pair in table.filter(doubtful).drop_columns("verdict").to_pylist()]


def _samples(dataset: Dataset, part: Part, wanted: pa.Array) -> list[dict[str, Any]]:
    if not part.samples:
        return []
    samples = dataset.store.read_table(part.samples.path).filter(pc.field("sample").isin(wanted)).drop_columns("home")
    columns = ["sample", "verdict", "origin", "id", "key", "reason", "detail"]
    merged = dataset.store.read_table(part.ledger.path, columns).filter(
        pc.field("sample").isin(wanted) & (pc.field("verdict") == "merged") & (pc.field("reason") != "repeated_pair")
    )
    stories = samples.to_pylist()
    for story in stories:
        copies = merged.filter(pc.field("sample") == story["sample"]).select(columns[2:])
        copies = copies.group_by(columns[2:], use_threads=False).aggregate([])
        story.update(shard=dataset.store.url(story["shard"]), copy_count=len(copies))
        story["copies"] = copies.slice(0, MAX_ROWS).to_pylist()
    return stories
