"""Brings the copies of each image together as one sample."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset.carried import Carried, MergedSegment
from pairloom.curation.dataset.manifest import Manifest, Part
from pairloom.curation.dataset.restored import with_published_pixels
from pairloom.curation.dataset.schemas import MATCHES
from pairloom.curation.dataset.verdicts import is_live
from pairloom.curation.dedup.exact import assign_samples, distinct_images, gather_texts
from pairloom.curation.dedup.placeholders import PlaceholderRule
from pairloom.curation.dedup.reviews import PlaceholderReview, read_placeholder_reviews
from pairloom.pipelines.engine.chain import Chain, Later
from pairloom.pipelines.engine.stage import Memo, Stage
from pairloom.pipelines.engine.steps import Block, by_hash, by_value
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.exact_duplicates import (
    COPY_COLUMNS,
    ShuffleInput,
    published_inputs,
    read_pairs,
    spread_by_key,
)
from pairloom.pipelines.stages.segments import Segment


def merge(
    chain: Chain,
    job: JobContext,
    inputs: Sequence[ShuffleInput],
    previous: Manifest | None,
    carried: Carried,
) -> Later[list[MergedSegment]]:
    """Sends pairs to the segment of their sample, where they join its carried ones. Gives the segments that got any."""
    total = sum(at.bundle.pairs for at in inputs if at.bundle)
    # Whoever turns the filter on asks for it to judge the published samples too.
    judged = previous.parts if previous and previous.settings.get("filter.placeholders") else []
    ledgers = {segment: part.ledger.path for part in judged for segment in part.segments}
    (earlier := chain.engine.memo()).write([ledgers, {segment.name: segment.unjudged for segment in carried.merged}])
    store_pairs = partial(_store_pairs, job, earlier, read_placeholder_reviews(job.store))
    steps = partial(_spread_pairs, job, chain.engine.buckets(total)), _to_segments, store_pairs
    merged = chain.add(lambda: inputs, Stage("Merging copies", steps, total=total))
    return lambda: list(map(MergedSegment._make, merged()))


def merge_inputs(
    cleaned: Sequence[ShuffleInput],
    met_again: Sequence[str],
    changed: Sequence[Segment],
    matches: Mapping[str, str],
    published: Sequence[Part],
    carried: Carried,
) -> list[ShuffleInput]:
    """The pairs, with the matches, carried images and published samples that they may need."""
    names = {*met_again, *(segment.name for segment in changed)}
    known = (ShuffleInput("known", carried.images[name][0]) for name in met_again)
    found = (ShuffleInput("matches", path) for name, path in matches.items() if name in names)
    return [*cleaned, *published_inputs(published), *known, *found]


def _spread_pairs(job: JobContext, buckets: int, source: ShuffleInput) -> Iterator[Block]:
    if not source.bundle:
        return spread_by_key(job, buckets, source)
    pairs = read_pairs(job, source.path, source.bundle)
    # Pairs that join no sample still need a place in the ledger: one for each bundle.
    pairs = with_columns(
        pairs,
        home=pa.repeat(f"unused-{min(source.bundle.splits)}", len(pairs)),
        route=pc.coalesce(pairs["key"], pairs["source"]),
    )
    return by_hash(pairs, "route", buckets, source.tag)


def _to_segments(_: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    if pairs := tables.get("pairs"):
        pairs = with_published_pixels(pairs, tables.get("published"))
        # Found again here, so that a job with nothing to compare needs no shuffle of its images.
        images = distinct_images(pairs.select(COPY_COLUMNS).filter(is_live(pairs)), tables.get("published"))
        if known := tables.get("known"):
            images = pa.concat_tables([known, images.select(known.column_names)])
        matches = tables.get("matches", MATCHES.empty_table())
        yield from by_value(assign_samples(pairs.drop_columns("route"), images, matches), "home", "pairs")


def _store_pairs(
    job: JobContext,
    earlier: Memo,
    reviews: Mapping[str, PlaceholderReview],
    segment: str,
    tables: dict[str, pa.Table],
) -> MergedSegment:
    ledgers, carried = earlier.read()

    @cache
    def ledger() -> pa.Table:
        return job.store.read_table(ledgers[segment], ["sample", "origin", "text"])

    def published(sample: str) -> list[dict[str, Any]]:
        return ledger().filter(pc.field("sample") == sample).to_pylist() if segment in ledgers else []

    placeholders = PlaceholderRule(job.settings.filter.placeholders, reviews, published)
    arrived = pa.concat_tables(
        [tables["pairs"], *([job.store.read_table(carried[segment])] if segment in carried else [])]
    )
    pairs = gather_texts(arrived, job.settings.publish.max_texts, placeholders)
    table = job.stage_table("pairs", pairs)
    is_same = pairs["verdict"].null_count == arrived["verdict"].null_count
    unjudged = table if is_same else job.stage_table("pairs", arrived.sort_by("position"))
    return MergedSegment(segment, table, pc.count_distinct(pairs["sample"]).as_py(), len(pairs), unjudged)
