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
from pairloom.pipelines.dedup.describing import Described
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import Block, advance, by_value
from pairloom.pipelines.job import Home, Job

# Each task loads a whole partition, so it should have enough queries to be worth that.
_QUERIES_PER_TASK = 2**17


class Decided(NamedTuple):
    """What the previous version stored for one home."""

    compared: str
    matches: str


class Indexed(NamedTuple):
    name: str
    entries: str
    queries: int
    carried: str
    """The previous version's matches that still hold."""


def index_images(
    engine: Engine, job: Job, homes: Sequence[Described], earlier: Mapping[str, Decided], layout: Layout
) -> list[Indexed]:
    now = {home.name: home.compared for home in homes}
    changed = {name: now.get(name) for name, decided in earlier.items() if now.get(name) != decided.compared}
    tasks = [(home, earlier.get(home.name)) for home in homes]
    step = partial(_index_home, job, layout, changed)
    return [Indexed(*home) for home in engine.run("Indexing", tasks, step, total=len(tasks), unit="tables")]


def _index_home(
    job: Job, layout: Layout, changed: Mapping[str, str | None], task: tuple[Described, Decided | None]
) -> Indexed:
    """Earlier decisions stand, except that the copies of a survivor that has left are decided again."""
    store, (home, decided) = job.store, task
    keys = store.read_table(home.compared)
    images, carried, settled = with_keys(store.read_table(home.images), keys["key"]), matches_table([]), None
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
    entries = entries_of(images, store.read_table(home.codes), layout, settled)
    advance(1)
    queries = len(entries.filter(entries["is_query"]))
    return Indexed(home.name, job.stage_table("entries", entries), queries, job.stage_table("matches", carried))


def find_links(engine: Engine, job: Job, homes: Sequence[Indexed], layout: Layout) -> list[Home]:
    """A LINKS table for each home that has any: each image's link to one that ranks ahead of it."""
    links = search(engine, job, homes, layout, partial(_link_home, job, {home.name: home.entries for home in homes}))
    return [home for home in map(Home._make, links) if home.rows]


def search(
    engine: Engine, job: Job, homes: Sequence[Indexed], layout: Layout, then: Callable[[str, dict[str, pa.Table]], Any]
) -> list[Any]:
    """Calls `then` with each home's name and candidates."""
    asking = [home.entries for home in homes if home.queries]
    queries = sum(home.queries for home in homes)
    shares = min(len(asking), max(engine.workers, queries // _QUERIES_PER_TASK // engine.workers * engine.workers))
    tasks = [(partition, asking[share::shares]) for partition in range(layout.partitions) for share in range(shares)]
    step = partial(_search_partition, job, layout, [home.entries for home in homes])
    return engine.run("Finding near copies", tasks, step, then, total=queries * (layout.partitions + 1), unit="steps")


def _search_partition(job: Job, layout: Layout, entries: list[str], task: tuple[int, list[str]]) -> Iterator[Block]:
    partition, asking = task
    index = Index(layout, map(job.store.read_table, entries), partition)
    for queries in query_batches(map(job.store.read_table, asking)):
        yield from by_value(index.candidates(queries), "query_home", "candidates")
        advance(len(queries))


def _link_home(job: Job, entries: Mapping[str, str], home: str, tables: dict[str, pa.Table]) -> Home:
    own = job.store.read_table(entries[home])
    to_verify = shortlists(own, tables["candidates"])
    advance(len(own.filter(own["is_query"])) - len(to_verify))

    def verified() -> Iterator[Link]:
        for link in first_links(judge_of(job.store, job.settings.dedup), to_verify):
            advance(1)
            yield from [link] if link else []

    path = job.table_once("links", [job.settings.dedup, list(to_verify.items())], lambda: links_table(verified()))
    count = len(job.store.read_table(path, ["key"]))
    return Home(home, path, count, count)
