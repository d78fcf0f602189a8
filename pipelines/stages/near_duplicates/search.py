"""Searches the index for the images that are still undecided, and verifies what it finds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.dedup.entries import (
    Index,
    entries_of,
    judge_of,
    query_batches,
    shortlists,
    with_keys,
    without_keys,
)
from pairloom.curation.dedup.groups import Link, first_links
from pairloom.curation.dedup.index import Layout
from pairloom.curation.dedup.matches import links_table, matches_table
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import Block, advance, by_value
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.near_duplicates.describe import Described
from pairloom.pipelines.stages.segments import Segment

# Each task loads a whole partition, so it should have enough queries to be worth that.
_QUERIES_PER_TASK = 2**17


class Decided(NamedTuple):
    """What the previous version stored for one segment."""

    compared: str
    matches: str


class Indexed(NamedTuple):
    name: str
    entries: str
    queries: int
    carried: str
    """The previous version's matches that still hold."""


def index_images(
    engine: Engine, job: JobContext, segments: Sequence[Described], earlier: Mapping[str, Decided], layout: Layout
) -> list[Indexed]:
    now = {segment.name: segment.compared for segment in segments}
    changed = {name: now.get(name) for name, decided in earlier.items() if now.get(name) != decided.compared}
    tasks = [(segment, earlier.get(segment.name)) for segment in segments]
    step = partial(_index_segment, job, layout, changed)
    return [Indexed(*segment) for segment in engine.run("Indexing", tasks, step, total=len(tasks), unit="tables")]


def _index_segment(
    job: JobContext, layout: Layout, changed: Mapping[str, str | None], task: tuple[Described, Decided | None]
) -> Indexed:
    """Earlier decisions stand, except that the copies of a survivor that has left are decided again."""
    store, (segment, decided) = job.store, task
    keys = store.read_table(segment.compared)
    images, carried, settled = with_keys(store.read_table(segment.images), keys["key"]), matches_table([]), None
    if decided:
        matches = store.read_table(decided.matches).filter(pc.field("verdict") != "dropped")
        merged = matches.filter(pc.field("verdict") == "merged")
        settled = without_keys(store.read_table(decided.compared), merged["key"])["key"]
        carried = with_keys(matches, keys["key"])
        for name in changed.keys() & set(carried["other_home"].to_pylist()):
            remaining = store.read_table(table)["key"].to_pylist() if (table := changed[name]) else []
            carried = carried.filter(
                (pc.field("other_home") != name) | pc.field("other").isin(pa.array(remaining, pa.string()))
            )
        images = without_keys(images, carried.filter(pc.field("verdict") == "merged")["key"])
    entries = entries_of(images, store.read_table(segment.codes), layout, settled)
    advance(1)
    queries = len(entries.filter(entries["is_query"]))
    return Indexed(segment.name, job.stage_table("entries", entries), queries, job.stage_table("matches", carried))


def find_links(engine: Engine, job: JobContext, segments: Sequence[Indexed], layout: Layout) -> list[Segment]:
    """A LINKS table for each segment that has any: each image's link to one that ranks ahead of it."""
    links = search(
        engine,
        job,
        segments,
        layout,
        partial(_link_segment, job, {segment.name: segment.entries for segment in segments}),
    )
    return [segment for segment in map(Segment._make, links) if segment.rows]


def search(
    engine: Engine,
    job: JobContext,
    segments: Sequence[Indexed],
    layout: Layout,
    then: Callable[[str, dict[str, pa.Table]], Any],
) -> list[Any]:
    """Calls `then` with each segment's name and candidates."""
    asking = [segment.entries for segment in segments if segment.queries]
    queries = sum(segment.queries for segment in segments)
    shares = min(len(asking), max(engine.workers, queries // _QUERIES_PER_TASK // engine.workers * engine.workers))
    tasks = [(partition, asking[share::shares]) for partition in range(layout.partitions) for share in range(shares)]
    step = partial(_search_partition, job, layout, [segment.entries for segment in segments])
    return engine.run("Finding near copies", tasks, step, then, total=queries * (layout.partitions + 1), unit="steps")


def _search_partition(
    job: JobContext, layout: Layout, entries: list[str], task: tuple[int, list[str]]
) -> Iterator[Block]:
    partition, asking = task
    index = Index(layout, map(job.store.read_table, entries), partition)
    for queries in query_batches(map(job.store.read_table, asking)):
        yield from by_value(index.candidates(queries), "query_home", "candidates")
        advance(len(queries))


def _link_segment(job: JobContext, entries: Mapping[str, str], segment: str, tables: dict[str, pa.Table]) -> Segment:
    own = job.store.read_table(entries[segment])
    to_verify = shortlists(own, tables["candidates"])
    advance(len(own.filter(own["is_query"])) - len(to_verify))

    def verified() -> Iterator[Link]:
        for link in first_links(judge_of(job.store, job.settings.dedup), to_verify):
            advance(1)
            yield from [link] if link else []

    path = job.table_once("links", [job.settings.dedup, list(to_verify.items())], lambda: links_table(verified()))
    count = len(job.store.read_table(path, ["key"]))
    return Segment(segment, path, count, count)
