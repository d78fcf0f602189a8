"""Rewrites every version that holds something that the removals cover."""

from collections.abc import Sequence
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
from pairloom.curation.report.summary import combined, summarize
from pairloom.curation.takedown.erasing import erased, is_erased, with_earlier_examples
from pairloom.curation.takedown.removals import KEY_COLUMNS, Takedowns
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.stages.publish import stage_summary
from pairloom.pipelines.stages.report import restate_report

_AS_FIRST_REPORTED = ("version", "created", "seconds", "dataset", "changes")


def erased_parts(engine: Engine, takedowns: Takedowns, manifests: Sequence[Manifest]) -> list[Manifest]:
    """The manifests with new parts, which are stored but not yet published."""
    parts = _distinct_parts(manifests)
    paths = SourcePaths(source.location for manifest in manifests for source in manifest.sources)
    step, total = partial(_erase_part, takedowns, paths), len(parts)
    results = engine.run("Rewriting shards", list(parts.values()), step, total=total, unit="shards")
    new = {name: Part(**result) for name, result in zip(parts, results, strict=True)}
    return [
        manifest.model_copy(
            update={
                "parts": [new[part.model_dump_json()] for part in manifest.parts],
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


def republish(engine: Engine, takedowns: Takedowns, manifests: Sequence[Manifest]) -> None:
    """Replaces these versions' reports and manifests."""
    store, parts = engine.store, _distinct_parts(manifests)
    step = partial(_summarize, store)
    paths = engine.run("Counting again", list(parts.values()), step, total=len(parts), unit="shards")
    summaries = dict(zip(parts, paths, strict=True))
    for manifest in manifests:
        summary = combined(store.read_json(summaries[part.model_dump_json()]) for part in manifest.parts)
        earlier = store.read_json(manifest.report.path)
        report = with_earlier_examples(report_of(store, manifest, summary, None), earlier, takedowns.removal)
        report |= {name: earlier[name] for name in _AS_FIRST_REPORTED}
        report |= notes_of(manifest, None, ())
        replace_manifest(store, restate_report(store, manifest, report))


def _summarize(store: Store, part: Part) -> str:
    tables = PartTables.read(store, part.model_copy(update={"embeddings": None}))
    pairs, samples = conformed(tables.ledger, PAIRS), tables.samples
    own = {name: samples[name] for name in samples.column_names}
    survivors = with_columns(look_up(samples["sample"], pairs, "sample"), **own, key=samples["sample"])
    advance(1)
    return stage_summary(store, summarize(pairs, survivors, 0))


def _distinct_parts(manifests: Sequence[Manifest]) -> dict[str, Part]:
    return {part.model_dump_json(): part for manifest in manifests for part in manifest.parts}
