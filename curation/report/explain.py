"""The story of one URL, file, user id or key."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import Part
from pairloom.curation.dataset.name_index import NameIndex
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.dataset.schemas import LEDGER
from pairloom.curation.dedup.placeholders import judged_key
from pairloom.curation.dedup.reviews import read_placeholder_reviews, read_reviews
from pairloom.curation.report import names
from pairloom.curation.report.name_hashes import hashes_for, hashes_of

MAX_ROWS = 200


class Found(NamedTuple):
    parts: list[tuple[Part, pa.Table]]
    near_misses: list[str]

    @property
    def pairs(self) -> pa.Table:
        return pa.concat_tables(rows for _, rows in self.parts).sort_by("position")


def pairs_named(dataset: Dataset, name: str, index: NameIndex | None = None) -> Found:
    """The ledger rows that answer to the name, by part."""
    index = index or NameIndex(dataset.store)
    found = _search(dataset, index, name, by_ending=False)
    if not (found.parts or names.is_url(name)):
        found = _search(dataset, index, name, by_ending=True)
    if found.parts:
        return found
    problem = f"version {dataset.version} has no pair whose URL, path, source, id, key or SHA-256 is {name}"
    if found.near_misses:
        raise names.UnclearName(f"{problem}. It has these near misses", "near_misses", {name: found.near_misses})
    raise PairloomError(problem)


def _search(dataset: Dataset, index: NameIndex, name: str, *, by_ending: bool) -> Found:
    wanted, columns = {name: names.spellings_of(name)}, names.columns_for(name, by_ending=by_ending)

    def search(part: Part) -> names.Answer | None:
        table = dataset.store.read_table(part.ledger.path, columns)
        numbered = table.append_column("row", pa.array(np.arange(len(table))))
        if (answer := names.answers(numbered, wanted, by_ending=by_ending).get(name)) and answer.rows:
            return answer._replace(
                rows=dataset.store.read_table(part.ledger.path, LEDGER.names).take(answer.rows["row"])
            )
        return answer

    by_ledger = {part.ledger.path: part for part in dataset.manifest.parts}
    parts = [by_ledger[path] for path in index.narrowed(by_ledger, hashes_for(wanted, by_ending=by_ending))]
    with ThreadPoolExecutor() as pool:
        results = zip(parts, pool.map(search, parts), strict=True)
        answers = [(part, answer) for part, answer in results if answer]
    near_misses = names.first_few({address for _, answer in answers for address in answer.near_misses})
    return Found([(part, answer.rows) for part, answer in answers if answer.rows], near_misses)


def pair_of_image(dataset: Dataset, name: str) -> dict[str, Any]:
    """A ledger row of the one image that the name stands for."""
    pairs = pairs_named(dataset, name).pairs.filter(pc.field("key").is_valid())
    if not (pairs := pairs.filter(pc.field("key") == name.strip()) or pairs):
        raise PairloomError(f"{name} has no image to review, because none could be read; `pairloom explain` says why")
    if len(images := names.images_in(pairs.drop_columns("sample"))) > 1:
        raise names.several_images(name, images, "nothing was recorded")
    return pairs.slice(0, 1).to_pylist()[0]


def explain(dataset: Dataset, name: str) -> dict[str, Any]:
    """The pairs that answer to the name, the samples that stand for them, and what was doubted or reviewed."""
    found = pairs_named(dataset, name, index := NameIndex(dataset.store))
    pairs = found.pairs
    shown = pairs.slice(0, MAX_ROWS).drop_columns("position").to_pylist()
    keys = {pair["key"] for pair in shown} - {None}
    wanted = pa.array({pair["sample"] for pair in shown} - {None}, pa.string())
    judged = keys | set(map(judged_key, shown))
    doubts = _doubts_in(dataset.store, index.narrowed(dataset.manifest.matches, hashes_of(keys)))
    return {
        "version": dataset.version,
        "pair_count": len(pairs),
        "pairs": shown,
        "samples": [sample for part, _ in found.parts for sample in _samples(dataset, part, wanted)],
        "doubtful": [pair for pair in doubts if {pair["key"], pair["other"]} & keys],
        "reviews": [review.model_dump(mode="json") for review in read_reviews(dataset.store) if review.pair & keys],
        "placeholder_reviews": [
            review.model_dump(mode="json")
            for key, review in read_placeholder_reviews(dataset.store).items()
            if key in judged
        ],
        "near_misses": found.near_misses,
    }


def doubtful_pairs(dataset: Dataset) -> list[dict[str, Any]]:
    """Images that look alike but were kept apart."""
    return _doubts_in(dataset.store, dataset.manifest.matches)


def _doubts_in(store: Store, matches: Sequence[str]) -> list[dict[str, Any]]:
    tables = (store.read_table(path, ["key", "other", "detail", "verdict"]) for path in matches)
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
