"""Builds the stored index of a large dataset, and keeps it equal to the survivors as they change."""

import uuid
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pairloom.curation.core.progress import say
from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import run_starts, with_columns
from pairloom.curation.dedup.cells import Layout, fit_axes
from pairloom.curation.dedup.entries import binary_column, byte_matrix, entries_of, with_keys, without_keys
from pairloom.curation.dedup.partitions import IN_CELLS, by_cell, routed
from pairloom.curation.dedup.plan import IMAGES_PER_BATCH
from pairloom.curation.dedup.runs import DamagedRunError, IndexRun, StoredIndex, with_change
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import Block, advance
from pairloom.pipelines.stages.near_duplicates.describe import Decided, Described, survivors_of
from pairloom.pipelines.stages.near_duplicates.listing import Listing, batched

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


class Damage(NamedTuple):
    """Where steps tell the driver that the index cannot be used. An error would end the job."""

    store: Store
    folder: str

    @classmethod
    def watched_by(cls, engine: Engine) -> "Damage":
        return cls(engine.store, f"{engine.scratch}/{uuid.uuid4().hex}")

    def report(self) -> None:
        self.store.write_note(f"{self.folder}/damaged", "")

    def was_found(self) -> bool:
        if found := self.store.exists(f"{self.folder}/damaged"):
            say("The stored index of near duplicates is damaged; it is built again from the descriptors.")
        return found


def empty_index(store: Store, layout: Layout, segments: Sequence[Described]) -> StoredIndex:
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


def rebuilt(engine: Engine, index: StoredIndex, changes: Sequence[IndexChange]) -> StoredIndex:
    """With the same cells, so that it gives the results that the old one would have."""
    emptied = index.model_copy(update={"runs": [[]] * index.layout.partitions})
    return updated(engine, emptied, [change._replace(before=None) for change in changes])


def updated(engine: Engine, index: StoredIndex, changes: Sequence[IndexChange]) -> StoredIndex:
    """`changes` has every segment, but only those that differ are read."""
    if not (differing := [change for change in changes if change.before != change.after]):
        return index
    total, damage = sum(change.size for change in differing), Damage.watched_by(engine)
    tasks = batched(differing, lambda change: change.size, min(IMAGES_PER_BATCH, 1 + total // engine.workers))
    steps = partial(_route, damage, index.layout, index.axes), partial(_store, damage, Listing.of(engine, index.runs))
    results = engine.run("Storing the index", tasks, *steps, total=total, unit="images")
    if damage.was_found():
        return rebuilt(engine, index, changes)
    runs = {partition: [IndexRun(*run) for run in its_runs] for partition, its_runs in results}
    return index.model_copy(update={"runs": [runs.get(number, known) for number, known in enumerate(index.runs)]})


def _route(damage: Damage, layout: Layout, axes: str, changes: Sequence[IndexChange]) -> Iterator[Block]:
    store, entries = damage.store, dict[str, list[pa.Table]]()
    for change in changes:
        before, after = survivors_of(store, change.before), survivors_of(store, change.after)
        added, removed = without_keys(after, before["key"]), without_keys(before, after["key"])
        if removed and not store.exists(change.codes):
            damage.report()
        elif added or removed:
            codes = store.read_table(change.codes)
            if added and change.images:
                images = with_keys(store.read_table(change.images), added["key"])
                entries.setdefault("added", []).append(entries_of(images, codes, IN_CELLS, added["key"]))
            if removed:
                entries.setdefault("removed", []).append(_leaving(change.name, with_keys(codes, removed["key"])))
                # Without its code, nothing says which partitions an image is in.
                if without_keys(removed, codes["key"]):
                    damage.report()
        advance(change.size)
    for tag, tables in entries.items():
        for partition, rows in routed(layout, axes, pa.concat_tables(tables), asking=False):
            yield Block(f"{partition:06}", tag, rows)


def _leaving(segment: str, codes: pa.Table) -> pa.Table:
    scanned = binary_column(IN_CELLS.of(byte_matrix(codes["code"])))
    return with_columns(codes, home=pa.repeat(segment, len(codes)), rank=pa.repeat(0, len(codes)), scanned=scanned)


def _store(damage: Damage, listing: Listing, partition: str, tables: dict[str, pa.Table]) -> tuple[int, list[IndexRun]]:
    runs = [IndexRun(*run) for run in listing.read(int(partition))]
    rows = {tag: by_cell(table) for tag, table in tables.items()}
    try:
        runs = with_change(damage.store, runs, rows.get("added"), rows.get("removed"))
    except DamagedRunError:
        damage.report()
    return int(partition), runs
