"""Searches for the images that are still undecided, and verifies what it finds."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import look_up, with_columns
from pairloom.curation.dedup.cells import VISITS, Layout
from pairloom.curation.dedup.entries import Index, judge_of, query_batches, shortlists
from pairloom.curation.dedup.groups import Link, first_links
from pairloom.curation.dedup.index import EXHAUSTIVE
from pairloom.curation.dedup.matches import links_table
from pairloom.curation.dedup.partitions import IN_CELLS, best_candidates, probed_cells, routed, search_partition
from pairloom.curation.dedup.plan import SearchPlan
from pairloom.curation.dedup.runs import DamagedRunError, IndexRun, StoredIndex, read_cells
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import Block, advance, by_hash, by_value
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.near_duplicates.describe import Described
from pairloom.pipelines.stages.near_duplicates.listing import Listing, SegmentListing, batched
from pairloom.pipelines.stages.near_duplicates.stored_index import Damage
from pairloom.pipelines.stages.segments import Segment

# Takes a segment and its candidates, and gives a small JSON value.
Verifier = Callable[[Described, pa.Table], Any]


def search(
    engine: Engine, segments: Sequence[Described], plan: SearchPlan, index: StoredIndex | None, verify: Verifier
) -> list[Any] | None:
    """What `verify` gives for each segment that has candidates, or None if the index proves damaged."""
    store, damage = engine.store, Damage.watched_by(engine)
    listing = SegmentListing.of(engine, segments, plan.segment_buckets)
    tasks = batched((at for at in segments if at.undecided), lambda at: at.undecided, plan.batch_images)
    steps: list[Callable[..., Any]] = [partial(_search_all, store, listing)]
    if index:
        steps = [
            partial(_route, store, index.layout, index.axes),
            partial(_search_partition, damage, Listing.of(engine, index.runs), plan.query_buckets),
            partial(_keep_best, listing.buckets),
            partial(_address, store, listing),
        ]
    total = sum(segment.undecided for segment in segments) * (VISITS + 1 if index else 2)
    results = engine.run(
        "Finding near copies", tasks, *steps, partial(_verify, listing, verify), total=total, unit="steps"
    )
    return None if index and damage.was_found() else results


def _search_all(store: Store, listing: SegmentListing, asking: Sequence[Described]) -> Iterator[Block]:
    segments = {name: at for bucket in range(listing.buckets) for name, at in listing.bucket(bucket).items()}
    entries = {name: segments[name].entries(store, EXHAUSTIVE) for name in sorted(segments)}
    index = Index(EXHAUSTIVE, entries.values())
    entries = {segment.name: entries[segment.name] for segment in asking}
    for queries in query_batches(entries.values()):
        yield from by_value(index.candidates(queries), "query_home", "candidates")
        advance(len(queries))


def _route(store: Store, layout: Layout, axes: str, asking: Sequence[Described]) -> Iterator[Block]:
    entries = (segment.entries(store, IN_CELLS) for segment in asking)
    queries = pa.concat_tables(table.filter(table["is_query"]) for table in entries)
    for partition, rows in routed(layout, axes, queries, asking=True):
        yield Block(f"{partition:06}", "rows", rows)


def _search_partition(
    damage: Damage, listing: Listing, buckets: int, partition: str, tables: dict[str, pa.Table]
) -> Iterator[Block]:
    rows, runs = tables["rows"], [IndexRun(*run) for run in listing.read(int(partition))]
    try:
        candidates = search_partition(rows, read_cells(damage.store, runs, probed_cells(rows)))
    except DamagedRunError:
        damage.report()
        return
    advance(len(rows))
    yield from by_hash(candidates, "query", buckets, "candidates")


def _keep_best(buckets: int, _: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    return by_hash(best_candidates(tables["candidates"]), "home", buckets, "candidates")


def _address(store: Store, listing: SegmentListing, bucket: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    """The index does not say where an image's pixels are, because they can move."""
    segments, addressed = listing.bucket(int(bucket)), []
    for name, _, candidates in by_value(tables["candidates"], "home", "candidates"):
        images = look_up(candidates["key"], store.read_table(segments[name].images), "key")
        pixels = pc.multiply(images["width"].cast(pa.int64()), images["height"])
        addresses = {column: images[column] for column in ("pack", "offset", "length")}
        addressed.append(with_columns(candidates, pixels=pixels, **addresses))
    # A takedown may have removed an image since it was found.
    return by_value(pa.concat_tables(addressed).drop_null(), "query_home", "candidates")


def _verify(listing: SegmentListing, verify: Verifier, name: str, tables: dict[str, pa.Table]) -> Any:
    return verify(listing.named(name), tables["candidates"])


def link_segment(job: JobContext, segment: Described, candidates: pa.Table) -> Segment:
    """A LINKS table: each image's link to one that ranks ahead of it."""
    to_verify = shortlists(segment.entries(job.store, EXHAUSTIVE), candidates)
    advance(segment.undecided - len(to_verify))

    def verified() -> Iterator[Link]:
        for link in first_links(judge_of(job.store, job.settings.dedup), to_verify):
            advance(1)
            yield from [link] if link else []

    path = job.table_once("links", [job.settings.dedup, list(to_verify.items())], lambda: links_table(verified()))
    count = len(job.store.read_table(path, ["key"]))
    return Segment(segment.name, path, count, count)
