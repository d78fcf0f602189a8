"""Rewrites every version that holds something that the removals cover."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import pyarrow.compute as pc

from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import look_up, with_columns
from pairloom.curation.dataset.manifest import Manifest, Part, replace_manifest
from pairloom.curation.dataset.parts import PartTables
from pairloom.curation.dataset.paths import SourcePaths
from pairloom.curation.dataset.schemas import PAIRS, conformed
from pairloom.curation.fetching.spellings import URL_COLUMNS
from pairloom.curation.report.content import report_of
from pairloom.curation.report.notes import notes_of
from pairloom.curation.report.recount import difference, recounted, summary_of
from pairloom.curation.report.summary import summarize
from pairloom.curation.takedown.erasing import erased, is_erased, with_earlier_examples
from pairloom.curation.takedown.removals import KEY_COLUMNS, Takedowns
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.stage import Stage
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.stages.index_names import chain_and_index
from pairloom.pipelines.stages.report import restate_report

_AS_FIRST_REPORTED = ("version", "created", "seconds", "dataset", "changes")


def erased_parts(
    engine: Engine, takedowns: Takedowns, manifests: Sequence[Manifest], ledgers: Collection[str] | None
) -> list[Manifest]:
    """The manifests with new parts, which are stored but not yet published."""
    every = (part for manifest in manifests for part in manifest.parts)
    parts = {part.model_dump_json(): part for part in every if ledgers is None or part.ledger.path in ledgers}
    paths = SourcePaths(source.location for manifest in manifests for source in manifest.sources)
    stage = Stage("Rewriting shards", [partial(_erase_part, takedowns, paths)], total=len(parts), unit="shards")
    results = chain_and_index(engine, list(parts.values()), stage, others={})
    new = {name: Part(**result) for name, result in zip(parts, results, strict=True)}
    return [
        manifest.model_copy(
            update={
                "parts": [new.get(part.model_dump_json(), part) for part in manifest.parts],
                "first_identity": manifest.identity,
            }
        )
        for manifest in manifests
    ]


def _erase_part(takedowns: Takedowns, paths: SourcePaths, part: Part) -> dict[str, Any]:
    store, removal = takedowns.store, takedowns.removal
    names = store.read_table(part.ledger.path, [*KEY_COLUMNS, *URL_COLUMNS, "sha256", "reason"])
    if pc.any(rows := pc.and_not(removal.covers(names), is_erased(names))).as_py():
        tables, gone = PartTables.read(store, part), names["sample"].filter(rows).drop_null().unique()
        tables = tables._replace(ledger=erased(tables.ledger, pc.or_(rows, pc.is_in(names["sample"], gone))))
        part = tables.keeping(pc.invert(pc.is_in(tables.samples["sample"], gone))).stored(
            store, part.segments, paths, part
        )
    advance(1)
    return part.model_dump()


def republish(engine: Engine, takedowns: Takedowns, versions: Sequence[tuple[Manifest, Manifest]]) -> None:
    """Replaces the reports and manifests of these versions, each given as it is and as it will be."""
    store = engine.store
    changed = [
        [(old, new) for old, new in zip(was.parts, now.parts, strict=True) if old != new] for was, now in versions
    ]
    parts = {old.model_dump_json(): (old, new) for pairs in changed for old, new in pairs}
    step = partial(_count_change, store)
    results = engine.run("Counting again", list(parts.values()), step, total=2 * len(parts), unit="shards")
    changes = dict(zip(parts, results, strict=True))
    for (_, manifest), pairs in zip(versions, changed, strict=True):
        earlier = store.read_json(manifest.report.path)
        if not (summary := recounted(manifest, earlier, [changes[old.model_dump_json()] for old, _ in pairs])):
            every = engine.run(
                "Counting again", manifest.parts, partial(_counts, store), total=len(manifest.parts), unit="shards"
            )
            summary = summary_of(every, earlier)
        report = with_earlier_examples(report_of(store, manifest, summary, None), earlier, takedowns.removal)
        report |= {name: earlier[name] for name in _AS_FIRST_REPORTED}
        report |= notes_of(manifest, None, ())
        replace_manifest(store, restate_report(store, manifest, report))


def _count_change(store: Store, task: tuple[Part, Part]) -> dict[str, Any]:
    old, new = (_counts(store, part) for part in task)
    return difference(new, old)


def _counts(store: Store, part: Part) -> dict[str, Any]:
    tables = PartTables.read(store, part.model_copy(update={"embeddings": None}))
    pairs, samples = conformed(tables.ledger, PAIRS), tables.samples
    own = {name: samples[name] for name in samples.column_names}
    survivors = with_columns(look_up(samples["sample"], pairs, "sample"), **own, key=samples["sample"])
    advance(1)
    return summarize(pairs, survivors, 0)["counts"]
