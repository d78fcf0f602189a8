"""Reads sources into staging: a pack of stored images and a table of records for each bundle of splits."""

import hashlib
import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset.manifest import Source, StagedSplit
from pairloom.curation.dataset.packs import PackWriter, failure_facts, is_stored, stored_form
from pairloom.curation.dataset.schemas import IMAGE_FACTS, RECORDS, conformed
from pairloom.curation.sources import reading
from pairloom.curation.sources.notes import Notes
from pairloom.curation.sources.records import Record, Split
from pairloom.curation.sources.settings import SourceSettings
from pairloom.curation.sources.splitting import rows_per_split
from pairloom.curation.takedown.erasing import erased
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.stages.context import DryRunSample, JobContext

_COPIED = ("source", "origin", "url", "id", "extra", "page_lang")
_MAX_BUNDLE_SPLITS = 1024
_TRIAL_SPLITS = 32
# A trial reads this many rows for each that it takes.
_TRIAL_SPREAD = 20


class SourcePlan(NamedTuple):
    location: str
    settings: SourceSettings
    splits: list[Split]
    notes: Notes


class _Wanted(NamedTuple):
    split: Split
    settings: SourceSettings
    piece: str
    source: tuple[int, str]
    """The number of its group, and its location."""


class _Task(NamedTuple):
    wanted: list[_Wanted]
    earlier_bundle: str | None = None
    """The bundle in which the previous version read these pieces."""


def plan(sources: Mapping[str, SourceSettings]) -> list[SourcePlan]:
    plans = []
    for location, settings in sources.items():
        notes = Notes()
        plans.append(SourcePlan(location, settings, reading.plan(location, settings, notes, checked=True), notes))
    return plans


def ingest(
    engine: Engine, job: JobContext, groups: Sequence[Sequence[SourcePlan]], earlier: Iterable[Source]
) -> list[dict[str, Source]]:
    """The sources of each group, by location. Two groups share no table."""
    wanted = _wanted(groups)
    total = sum(at.split.rows for at in wanted)
    if job.trial and total > job.trial.rows:
        wanted, total = _drawn_splits(wanted, job.trial), job.trial.rows
        job = replace(job, trial=job.trial._replace(rows=math.ceil(job.trial.rows / len(wanted))))
    bundles = {split.piece: split.bundle for source in earlier for split in source.splits}
    tasks = _tasks(wanted, bundles, job.settings.publish.shard_samples)
    results = engine.run("Reading", tasks, partial(_stage_bundle, job), total=total, unit="rows")
    staged = {
        (at.source, at.piece): result
        for task, of_task in zip(tasks, results, strict=True)
        for at, result in zip(task.wanted, of_task, strict=True)
    }
    by_source: dict[tuple[int, str], list[dict[str, Any]]] = {}
    for at in wanted:
        by_source.setdefault(at.source, []).append(staged[at.source, at.piece])
    stored_with = digest(job.stored_with)

    def source(plan: SourcePlan, splits: list[dict[str, Any]]) -> Source:
        return Source(
            location=plan.location,
            settings=plan.settings.model_dump(mode="json"),
            stored_with=stored_with,
            splits=[StagedSplit(**split) for split in splits],
            notes=Notes.summed([plan.notes.as_json(), *(split["notes"] for split in splits)]).as_json(),
        )

    return [
        {plan.location: source(plan, by_source.get((group, plan.location), [])) for plan in plans}
        for group, plans in enumerate(groups)
    ]


def bundle_count(plans: Sequence[SourcePlan], shard_samples: int) -> int:
    """For sources that are read for the first time."""
    return len(_tasks(_wanted([plans]), {}, shard_samples))


def _wanted(groups: Sequence[Sequence[SourcePlan]]) -> list[_Wanted]:
    return [
        _Wanted(split, source.settings, digest(split.location, split.kind, split.part), (group, source.location))
        for group, plans in enumerate(groups)
        for source in plans
        for split in source.splits
    ]


def _tasks(wanted: Sequence[_Wanted], bundles: Mapping[str | None, str | None], shard_samples: int) -> list[_Task]:
    """Splits that were read together stay together. New ones fill bundles as large as one file's splits would be."""
    alike: dict[tuple[int, str | None], list[_Wanted]] = {}
    for at in wanted:
        alike.setdefault((at.source[0], bundles.get(at.piece)), []).append(at)
    tasks = [_Task(known, bundle) for (_, bundle), known in alike.items() if bundle]
    for new in (new for (_, bundle), new in alike.items() if not bundle):
        # A bundle becomes a segment, which cannot be spread over several shards.
        size, room = min(shard_samples, rows_per_split(sum(at.split.rows for at in new), holds_images=True)), 0
        for at in new:
            rows = max(1, at.split.rows)
            if rows > room or len(tasks[-1].wanted) == _MAX_BUNDLE_SPLITS:
                tasks.append(_Task([]))
                room = size
            tasks[-1].wanted.append(at)
            room -= rows
    return tasks


def _stage_bundle(job: JobContext, task: _Task) -> list[dict[str, Any]]:
    def is_whole(bundle: dict[str, Any]) -> bool:
        return job.store.exists(bundle["records"]) and all(is_stored(job.store, pack) for pack in bundle["packs"])

    def staged() -> dict[str, Any]:
        was_read.update(unread)
        return _read_bundle(job, unread)

    pixels, was_read, splits = digest(job.stored_with, job.trial), set[str](), {}
    wanted = {
        digest(reading.READING_VERSION, at.piece, reading.stamp(at.split, at.settings), at.settings, pixels): at
        for at in task.wanted
    }
    # An edit of one file leaves the others of its bundle done.
    if task.earlier_bundle and (earlier := job.earlier_result("ingest", task.earlier_bundle)) and is_whole(earlier):
        splits = earlier["splits"]
    if unread := {stamp: at for stamp, at in wanted.items() if stamp not in splits}:
        splits |= job.once("ingest", digest(list(unread)), staged, is_whole)["splits"]
    advance(sum(splits[stamp]["rows"] for stamp in wanted.keys() - was_read))
    return [splits[stamp] for stamp in wanted]


def _read_bundle(job: JobContext, wanted: Mapping[str, _Wanted]) -> dict[str, Any]:
    rows: list[dict[str, Any]] = []
    facts, spans = [], {}
    seen: dict[bytes, dict[str, Any]] = {}

    def stored(original: bytes) -> dict[str, Any]:
        # A table with one row for each caption repeats its images.
        if (checksum := hashlib.sha256(original).digest()) not in seen:
            seen[checksum], jpeg = stored_form(original, job.settings.image)
            if jpeg:
                pack.add(seen[checksum]["key"], jpeg)
        return seen[checksum]

    with PackWriter(job.store) as pack:
        for stamp, (split, settings, *_) in wanted.items():
            start, read = len(rows), reading.read(split, settings, notes := Notes())
            for record in _drawn_rows(read, split, job.trial) if job.trial else read:
                captions = [caption._asdict() for caption in record.captions]
                rows.append({name: getattr(record, name) for name in _COPIED} | {"captions": captions})
                if record.failure:
                    facts.append(failure_facts(record.failure))
                else:
                    facts.append({} if record.image is None else stored(record.image))
                advance(1)
            spans[stamp] = start, len(rows), notes
        images = pack.commit(facts, IMAGE_FACTS)
    columns = {name: images[name] for name in images.column_names}
    records = conformed(with_columns(pa.Table.from_pylist(rows, RECORDS), **columns), RECORDS)
    # A URL that was taken down is not requested. Images are checked once all of them are there.
    records = erased(records, pc.and_(job.takedowns.removal.covers(records), pc.is_valid(records["url"])))
    path, bundle = job.stage_table("records", records), digest(list(wanted))
    splits = {
        stamp: {
            "records": path,
            "start": start if len(wanted) > 1 else None,
            "piece": wanted[stamp].piece,
            "bundle": bundle,
            "notes": notes.as_json(),
            "rows": stop - start,
            "pairs": sum(max(1, len(row["captions"])) for row in rows[start:stop]),
            "urls": stop - start - records["url"][start:stop].null_count,
        }
        for stamp, (start, stop, notes) in spans.items()
    }
    return {"records": path, "packs": images["pack"].drop_null().unique().to_pylist(), "splits": splits}


def _drawn_splits(wanted: list[_Wanted], trial: DryRunSample) -> list[_Wanted]:
    """By their size, so that a short file counts for no more than its rows."""
    rng = random.Random(trial.seed)
    ranked = sorted(wanted, key=lambda at: rng.expovariate(max(1, at.split.rows)))
    typical = ranked[0].split.rows or 1
    return ranked[: min(trial.rows, max(_TRIAL_SPLITS, math.ceil(trial.rows / typical)))]


def _drawn_rows(records: Iterator[Record], split: Split, trial: DryRunSample) -> Iterator[Record]:
    stride = min(_TRIAL_SPREAD, max(1, split.rows // trial.rows))
    return islice(records, random.Random(trial.seed).randrange(stride), trial.rows * stride, stride)
