"""Brings the copies of each image together as one sample."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset.manifest import Manifest
from pairloom.curation.dataset.restored import with_published_pixels
from pairloom.curation.dataset.schemas import MATCHES
from pairloom.curation.dataset.verdicts import is_live
from pairloom.curation.dedup.exact import assign_samples, distinct_images, gather_texts
from pairloom.curation.dedup.placeholders import PlaceholderRule
from pairloom.curation.dedup.reviews import PlaceholderReview, read_placeholder_reviews
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import Block, by_hash, by_value
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.exact_duplicates import (
    COPY_COLUMNS,
    ShuffleInput,
    published_inputs,
    read_pairs,
    spread_published,
)
from pairloom.pipelines.stages.segments import Segment


def merge(
    engine: Engine,
    job: JobContext,
    cleaned: list[ShuffleInput],
    previous: Manifest | None,
    matches: Sequence[str],
    total: int,
) -> list[Segment]:
    """Sends every pair to the segment of its sample. Gives a table with the PAIRS schema for each segment."""
    inputs = [*cleaned, *published_inputs(previous), *(ShuffleInput("matches", at) for at in matches)]
    # Whoever turns the filter on asks for it to judge the published samples too.
    judged = previous.parts if previous and previous.settings.get("filter.placeholders") else []
    ledgers = {segment: part.ledger.path for part in judged for segment in part.segments}
    store_pairs = partial(_store_pairs, job, ledgers, read_placeholder_reviews(job.store))
    steps = partial(_spread_pairs, job, engine.buckets(total)), _to_segments, store_pairs
    return [Segment(*segment) for segment in engine.run("Merging copies", inputs, *steps, total=total)]


def _spread_pairs(job: JobContext, buckets: int, source: ShuffleInput) -> Iterator[Block]:
    if source.tag == "published":
        return spread_published(job, buckets, source)
    if source.tag == "matches":
        return by_hash(job.store.read_table(source.path), "key", buckets, source.tag)
    pairs = read_pairs(job, source)
    # Pairs that join no sample still need a place in the ledger: one for each split.
    pairs = with_columns(
        pairs,
        home=pa.repeat(f"unused-{source.split_index}", len(pairs)),
        route=pc.coalesce(pairs["key"], pairs["source"]),
    )
    return by_hash(pairs, "route", buckets, source.tag)


def _to_segments(_: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    if pairs := tables.get("pairs"):
        pairs = with_published_pixels(pairs, tables.get("published"))
        # Found again here, so that a job with nothing to compare needs no shuffle of its images.
        images = distinct_images(pairs.select(COPY_COLUMNS).filter(is_live(pairs)), tables.get("published"))
        matches = tables.get("matches", MATCHES.empty_table())
        yield from by_value(assign_samples(pairs.drop_columns("route"), images, matches), "home", "pairs")


def _store_pairs(
    job: JobContext,
    ledgers: Mapping[str, str],
    reviews: Mapping[str, PlaceholderReview],
    segment: str,
    tables: dict[str, pa.Table],
) -> Segment:
    @cache
    def ledger() -> pa.Table:
        return job.store.read_table(ledgers[segment], ["sample", "origin", "text"])

    def published(sample: str) -> list[dict[str, Any]]:
        return ledger().filter(pc.field("sample") == sample).to_pylist() if segment in ledgers else []

    placeholders = PlaceholderRule(job.settings.filter.placeholders, reviews, published)
    pairs = gather_texts(tables["pairs"], job.settings.publish.max_texts, placeholders)
    return Segment(segment, job.stage_table("pairs", pairs), pc.count_distinct(pairs["sample"]).as_py(), len(pairs))
