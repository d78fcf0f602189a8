"""Builds the stored index of a large dataset, and keeps it equal to the survivors as they change."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import run_starts, with_columns
from pairloom.curation.dedup.cells import Layout, fit_axes
from pairloom.curation.dedup.entries import binary_column, byte_matrix, entries_of, with_keys, without_keys
from pairloom.curation.dedup.partitions import IN_CELLS, MEMBER_COLUMNS, by_cell, routed
from pairloom.curation.dedup.plan import IMAGES_PER_BATCH, IMAGES_PER_SEGMENT, SearchPlan, plan_search
from pairloom.curation.dedup.runs import DamagedRunError, IndexRun, StoredIndex, with_change
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.planned import PlannedStage
from pairloom.pipelines.engine.stage import Memo, Stage
from pairloom.pipelines.engine.steps import Block, advance
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.near_duplicates.findings import Decided, Described, Findings, survivors_of
from pairloom.pipelines.stages.near_duplicates.scratch_lists import ScratchList, batched

SAMPLE_CODES, SAMPLE_CODES_PER_SEGMENT, SAMPLE_SEGMENTS = 2**14, 2**10, 256


class IndexChange(NamedTuple):
    """A segment whose members were the survivors of `before`, and are to be those of `after`."""

    name: str
    images: str | None
    codes: str
    before: Decided | None
    after: Decided | None
    size: int
    """About how many images that adds or removes."""
    in_cells: bool = True
    in_lists: bool = True


class Damage(NamedTuple):
    """Where steps tell the next plan that the index cannot be used. An error would end the job."""

    store: Store
    folder: str

    @classmethod
    def watched_by(cls, engine: Engine) -> "Damage":
        return cls(engine.store, engine.scratch_name())

    def report(self) -> None:
        self.store.write_note(f"{self.folder}/damaged", "")

    def was_found(self) -> bool:
        return self.store.exists(f"{self.folder}/damaged")


def search_plan(job: JobContext, workers: int, found: Findings) -> SearchPlan:
    layout = found.index.layout if found.index else None
    return plan_search(found.images, found.undecided, workers, scan=job.settings.dedup.scan, layout=layout)


def preparing_index(engine: Engine, job: JobContext, images: int) -> PlannedStage[Findings]:
    """Makes the index hold the images that are settled before the search."""
    return _changing(engine, images, partial(_before_search, job, engine.workers))


def storing_index(engine: Engine, job: JobContext, images: int) -> PlannedStage[Findings]:
    """Only at the end is it known which of the new images are no copies."""
    return _changing(engine, images, partial(_after_search, job, engine.workers))


def _before_search(job: JobContext, workers: int, found: Findings) -> Iterator[IndexChange]:
    plan, index = search_plan(job, workers, found), found.index
    if not index or index.layout != plan.layout:
        index = (
            _empty_index(job.store, plan.layout, found.segments.values()) if plan.layout and found.undecided else None
        )
    found.index = index
    if not index:
        return
    # An index without lists holds nothing.
    held, waiting = (found.earlier, set(index.waiting)) if index.lists else ({}, set(found.segments))
    for name in held.keys() & set(found.vanished):
        codes = found.previous.codes[name]
        yield IndexChange(name, None, codes, held[name], None, IMAGES_PER_SEGMENT, in_cells=name not in waiting)
    for name, at in found.segments.items():
        change = IndexChange(name, at.images, at.codes, held.get(name), at.settled, at.size)
        yield change._replace(in_cells=name not in waiting)
        if name in waiting and plan.in_cells:
            yield change._replace(before=None, in_lists=False)
    index.lists = index.lists or [[] for _ in range(index.layout.lists)]
    index.waiting = [] if plan.in_cells else sorted(waiting & found.segments.keys())


def _after_search(job: JobContext, workers: int, found: Findings) -> Iterator[IndexChange]:
    if not (index := found.index):
        return
    waiting = set(index.waiting)
    if not search_plan(job, workers, found).in_cells:
        # A few images would add a file to nearly as many partitions.
        waiting |= {name for name, at in found.segments.items() if not at.settled}
    index.waiting = sorted(waiting)
    for name, at in found.segments.items():
        after = Decided(at.compared, found.matches[name])
        yield IndexChange(name, at.images, at.codes, at.settled, after, at.size, in_cells=name not in waiting)


def _empty_index(store: Store, layout: Layout, segments: Iterable[Described]) -> StoredIndex:
    """Its axes are fitted to a bounded sample, from the largest segments."""
    sample: list[np.ndarray] = []
    for segment in sorted(segments, key=lambda at: (-min(at.size, SAMPLE_CODES_PER_SEGMENT), at.name))[
        :SAMPLE_SEGMENTS
    ]:
        codes = store.read_table(segment.codes)
        # An image's second code describes its layout, which varies along quite other axes.
        firsts = run_starts(codes["key"])
        sample.append(byte_matrix(codes["code"])[firsts[:: max(1, len(firsts) // SAMPLE_CODES_PER_SEGMENT)]])
        if sum(map(len, sample)) >= SAMPLE_CODES:
            break
    return StoredIndex(layout=layout, axes=fit_axes(np.concatenate(sample)), runs=[[]] * layout.partitions)


def _changing(
    engine: Engine, images: int, changes: Callable[[Findings], Iterable[IndexChange]]
) -> PlannedStage[Findings]:
    damage, memo, listed = Damage.watched_by(engine), engine.memo(), ScratchList.new(engine)
    steps = partial(_route, damage, memo), partial(_store, damage, listed)
    tasks = max(engine.workers, images // IMAGES_PER_BATCH)
    stage = Stage("Storing the index", steps, total=images, unit="images", planned_tasks=tasks)
    return PlannedStage(stage, partial(_batches, engine.workers, listed, memo, changes), partial(_record, damage))


def _batches(
    workers: int, listed: ScratchList, memo: Memo, changes: Callable[[Findings], Iterable[IndexChange]], found: Findings
) -> list[list[IndexChange]]:
    differing = sorted((change for change in changes(found) if change.before != change.after), key=lambda at: at.name)
    if not (differing and (index := found.index)):
        return []
    listed.write([*index.runs, *index.lists])
    memo.write({"layout": index.layout, "axes": index.axes})
    total = sum(change.size for change in differing)
    return batched(differing, lambda change: change.size, min(IMAGES_PER_BATCH, 1 + total // workers))


def _record(damage: Damage, found: Findings, results: list[Any]) -> None:
    found.is_damaged |= damage.was_found()
    if index := found.index:
        every = [*index.runs, *index.lists]
        for number, runs in results:
            every[number] = [IndexRun(*run) for run in runs]
        index.runs, index.lists = every[: index.layout.partitions], every[index.layout.partitions :]


def _route(damage: Damage, memo: Memo, changes: Sequence[IndexChange]) -> Iterator[Block]:
    """The lists are numbered after the partitions."""
    layout, for_cells = Layout(*memo.read()["layout"]), dict[str, list[pa.Table]]()
    for change in changes:
        for tag, entries in _entries(damage, change):
            if change.in_cells:
                for_cells.setdefault(tag, []).append(entries)
            if change.in_lists:
                rows = with_columns(entries.select(MEMBER_COLUMNS), cell=pa.array(np.zeros(len(entries), np.int16)))
                yield Block(f"{layout.partitions + layout.list_of(change.name):06}", tag, rows)
        advance(change.size)
    for tag, tables in for_cells.items():
        for partition, rows in routed(layout, memo.read()["axes"], pa.concat_tables(tables), asking=False):
            yield Block(f"{partition:06}", tag, rows)


def _entries(damage: Damage, change: IndexChange) -> Iterator[tuple[str, pa.Table]]:
    store = damage.store
    before, after = survivors_of(store, change.before), survivors_of(store, change.after)
    added, removed = without_keys(after, before["key"]), without_keys(before, after["key"])
    if removed and not store.exists(change.codes):
        damage.report()
    elif added or removed:
        codes = store.read_table(change.codes)
        if added and change.images:
            images = with_keys(store.read_table(change.images), added["key"])
            yield "added", entries_of(images, codes, IN_CELLS, added["key"])
        if removed:
            yield "removed", _leaving(change.name, with_keys(codes, removed["key"]))
            # Without its code, nothing says which partitions an image is in.
            if without_keys(removed, codes["key"]):
                damage.report()


def _leaving(segment: str, codes: pa.Table) -> pa.Table:
    scanned = binary_column(IN_CELLS.of(byte_matrix(codes["code"])))
    return with_columns(codes, home=pa.repeat(segment, len(codes)), rank=pa.repeat(0, len(codes)), scanned=scanned)


def _store(
    damage: Damage, listed: ScratchList, partition: str, tables: dict[str, pa.Table]
) -> tuple[int, list[IndexRun]]:
    runs = [IndexRun(*run) for run in listed.read(int(partition))]
    rows = {tag: table if "cell" in table.column_names else by_cell(table) for tag, table in tables.items()}
    try:
        runs = with_change(damage.store, runs, rows.get("added"), rows.get("removed"))
    except DamagedRunError:
        damage.report()
    return int(partition), runs
