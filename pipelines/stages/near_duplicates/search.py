"""Searches for the images that are still undecided, and verifies what it finds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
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
from pairloom.curation.dedup.partitions import (
    IN_CELLS,
    MEMBER_COLUMNS,
    best_candidates,
    probed_cells,
    routed,
    search_list,
    search_partition,
)
from pairloom.curation.dedup.plan import IMAGES_PER_BATCH, SearchPlan, plan_search
from pairloom.curation.dedup.runs import DamagedRunError, IndexRun, read_cells
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.planned import PlannedStage
from pairloom.pipelines.engine.stage import Memo, Stage
from pairloom.pipelines.engine.steps import Block, advance, by_hash, by_value
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.near_duplicates.findings import Described, Findings
from pairloom.pipelines.stages.near_duplicates.scratch_lists import ScratchList, SegmentList, batched
from pairloom.pipelines.stages.near_duplicates.stored_index import Damage, search_plan
from pairloom.pipelines.stages.segments import Segment

# Takes a segment and its candidates, and gives a small JSON value.
Verifier = Callable[[Described, pa.Table], Any]
_TITLE = "Finding near copies"


def searching_all(engine: Engine, job: JobContext, verify: Verifier, images: int) -> PlannedStage[Findings]:
    """For a dataset that is too small for an index."""
    listed = SegmentList(ScratchList.new(engine))
    steps = partial(_search_all, job.store, listed), partial(_verify, listed, verify)
    stage = Stage(_TITLE, steps, total=2 * images, unit="steps")
    return PlannedStage(stage, partial(_asking_all, listed, engine.workers), _record_links)


def searching_index(engine: Engine, job: JobContext, verify: Verifier, images: int) -> PlannedStage[Findings]:
    store, damage, memo = job.store, Damage.watched_by(engine), engine.memo()
    segments, runs = SegmentList(ScratchList.new(engine)), ScratchList.new(engine)
    steps = (
        partial(_route, store, memo),
        partial(_search_partition, damage, runs, memo),
        partial(_keep_best, segments),
        partial(_address, store, segments),
        partial(_verify, segments, verify),
    )
    tasks = max(engine.workers, images // IMAGES_PER_BATCH)
    stage = Stage(_TITLE, steps, total=images * (VISITS + 1), unit="steps", planned_tasks=tasks)
    plan = partial(_asking_index, job, engine.workers, segments, runs, memo)
    return PlannedStage(stage, plan, partial(_record_index_search, damage))


def _asking_all(listed: SegmentList, workers: int, found: Findings) -> list[list[Described]]:
    if found.index or not found.undecided:
        return []
    return _asking(listed, found, plan_search(found.images, found.undecided, workers, scan=found.images))


def _asking_index(
    job: JobContext, workers: int, segments: SegmentList, runs: ScratchList, memo: Memo, found: Findings
) -> list[list[Described]]:
    if not (index := found.index) or not found.undecided:
        return []
    plan = search_plan(job, workers, found)
    runs.write(index.runs if plan.in_cells else index.lists)
    lists = 0 if plan.in_cells else len(index.lists)
    memo.write({"layout": index.layout, "axes": index.axes, "lists": lists, "buckets": plan.query_buckets})
    return _asking(segments, found, plan)


def _asking(listed: SegmentList, found: Findings, plan: SearchPlan) -> list[list[Described]]:
    listed.write(segments := found.segments.values())
    return batched((at for at in segments if at.undecided), lambda at: at.undecided, plan.batch_images)


def _record_links(found: Findings, results: list[Any]) -> None:
    found.links += results


def _record_index_search(damage: Damage, found: Findings, results: list[Any]) -> None:
    found.is_damaged |= damage.was_found()
    _record_links(found, results)


def _search_all(store: Store, listed: SegmentList, asking: Sequence[Described]) -> Iterator[Block]:
    segments = {name: at for bucket in range(listed.buckets) for name, at in listed.bucket(bucket).items()}
    entries = {name: segments[name].entries(store, EXHAUSTIVE) for name in sorted(segments)}
    index = Index(EXHAUSTIVE, entries.values())
    entries = {segment.name: entries[segment.name] for segment in asking}
    for queries in query_batches(entries.values()):
        yield from by_value(index.candidates(queries), "query_home", "candidates")
        advance(len(queries))


def _route(store: Store, memo: Memo, asking: Sequence[Described]) -> Iterator[Block]:
    plan, entries = memo.read(), (segment.entries(store, IN_CELLS) for segment in asking)
    queries = pa.concat_tables(table.filter(table["is_query"]) for table in entries)
    if plan["lists"]:
        visits: Iterable[tuple[int, pa.Table]] = enumerate([queries.select(MEMBER_COLUMNS)] * plan["lists"])
    else:
        visits = routed(Layout(*plan["layout"]), plan["axes"], queries, asking=True)
    return (Block(f"{partition:06}", "rows", rows) for partition, rows in visits)


def _search_partition(
    damage: Damage, listed: ScratchList, memo: Memo, partition: str, tables: dict[str, pa.Table]
) -> Iterator[Block]:
    plan, rows, runs = memo.read(), tables["rows"], [IndexRun(*run) for run in listed.read(int(partition))]
    try:
        stored = read_cells(damage.store, runs, None if plan["lists"] else probed_cells(rows))
    except DamagedRunError:
        damage.report()
        return
    if plan["lists"]:
        candidates = search_list(rows, stored, among_rows=int(partition) == 0)
    else:
        candidates = search_partition(rows, stored)
    advance(len(rows) * VISITS // (plan["lists"] or VISITS))
    yield from by_hash(candidates, "query", plan["buckets"], "candidates")


def _keep_best(listed: SegmentList, _: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    return by_hash(best_candidates(tables["candidates"]), "home", listed.buckets, "candidates")


def _address(store: Store, listed: SegmentList, bucket: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    """The index does not say where an image's pixels are, because they can move."""
    segments, addressed = listed.bucket(int(bucket)), []
    for name, _, candidates in by_value(tables["candidates"], "home", "candidates"):
        images = look_up(candidates["key"], store.read_table(segments[name].images), "key")
        pixels = pc.multiply(images["width"].cast(pa.int64()), images["height"])
        addresses = {column: images[column] for column in ("pack", "offset", "length")}
        addressed.append(with_columns(candidates, pixels=pixels, **addresses))
    # A takedown may have removed an image since it was found.
    return by_value(pa.concat_tables(addressed).drop_null(), "query_home", "candidates")


def _verify(listed: SegmentList, verify: Verifier, name: str, tables: dict[str, pa.Table]) -> Any:
    return verify(listed.named(name), tables["candidates"])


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
