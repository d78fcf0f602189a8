"""Writes a version whose shards are of even size and hold their samples' current texts. Reads no source or staging."""

import heapq
import math
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from itertools import cycle
from typing import Any

import pyarrow.compute as pc

from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import Manifest, Part
from pairloom.curation.dataset.parts import PartTables
from pairloom.curation.dataset.paths import SourcePaths
from pairloom.curation.dataset.reader import open_dataset
from pairloom.curation.report.notes import notes_of
from pairloom.pipelines.engine.engine import Engine, Runner
from pairloom.pipelines.engine.stage import Stage
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.jobs.versioning import Attempt, Published, publish_next
from pairloom.pipelines.stages.index_names import chain_and_index, searched_tables
from pairloom.pipelines.stages.publish import shard_target
from pairloom.pipelines.stages.report import restate_report

_SIZE = "publish.shard_samples"


def run_compaction(store: Store, shard_samples: int | None, runner: Runner) -> Published:
    def prepare() -> Attempt:
        previous = open_dataset(store.url()).manifest
        return Attempt(previous, partial(_compacted, previous, shard_samples))

    return publish_next(store, runner, prepare, __name__)


def _compacted(previous: Manifest, shard_samples: int | None, engine: Engine) -> Manifest:
    store, total = engine.store, sum(part.sample_count for part in previous.parts)
    counted = engine.run("Counting", previous.parts, partial(_count, store), total=total, unit="samples")
    sizes = {segment: size for counts in counted for segment, size in counts.items()}
    holders = {segment: part for part in previous.parts for segment in part.segments}
    target = shard_samples or shard_target(total, previous.settings[_SIZE])
    tasks = [
        {segment: holders[segment] for segment in segments}
        for segments in even_groups(sizes, math.ceil(total / target))
    ]
    stage = Stage("Compacting", [partial(_write, store, previous.paths)], total=total, unit="samples")
    parts = [Part(**at) for at in chain_and_index(engine, tasks, stage, others=searched_tables([], previous.matches))]
    settings = previous.settings | {_SIZE: shard_samples or previous.settings[_SIZE]}
    if (parts, settings) == (previous.parts, previous.settings):
        return previous
    version, created = previous.version + 1, datetime.now(UTC)
    report = store.read_json(previous.report.path) | {
        "version": version,
        "created": created.isoformat(timespec="seconds"),
        "seconds": engine.seconds,
        "shards": sum(part.shard is not None for part in parts),
        "changes": {"since": previous.version, "sources_added": [], "settings": {}}
        | dict.fromkeys(("pairs", "samples_added", "samples_removed"), 0),
    }
    changed = {"version": version, "created": created, "parts": parts, "settings": settings, "first_identity": None}
    compacted = previous.model_copy(update=changed)
    return restate_report(store, compacted, report | notes_of(compacted, previous, ()))


def even_groups(sizes: Mapping[str, int], count: int) -> list[list[str]]:
    """Largest first, each into the emptiest group. Segments stay whole, because their caches are kept by segment."""
    filled = sorted((segment for segment in sizes if sizes[segment]), key=lambda segment: (-sizes[segment], segment))
    groups: list[list[str]] = [[] for _ in range(max(1, min(count, len(filled))))]
    loads = [(0, number) for number in range(len(groups))]
    for segment in filled:
        load, number = loads[0]
        groups[number].append(segment)
        heapq.heapreplace(loads, (load + sizes[segment], number))
    for segment, group in zip(sorted(sizes.keys() - set(filled)), cycle(groups)):
        group.append(segment)
    return groups


def _count(store: Store, part: Part) -> dict[str, int]:
    counts = store.read_table(part.samples.path, ["home"])["home"].value_counts().to_pylist() if part.samples else []
    advance(part.sample_count)
    return dict.fromkeys(part.segments, 0) | {row["values"]: row["counts"] for row in counts}


def _write(store: Store, paths: SourcePaths, holders: Mapping[str, Part]) -> dict[str, Any]:
    pieces: dict[str, PartTables] = {}
    for part in {part.ledger.path: part for part in holders.values()}.values():
        tables = PartTables.read(store, part)
        for segment in holders.keys() & set(part.segments):
            own = tables.keeping(pc.equal(tables.samples["home"], segment))
            pieces[segment] = own._replace(ledger=own.ledger.filter(pc.equal(own.ledger["home"], segment)))
    part = PartTables.joined([pieces[segment] for segment in holders]).stored(store, list(holders), paths)
    advance(part.sample_count)
    return part.model_dump()
