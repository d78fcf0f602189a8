"""Reads sources into staging: a pack of stored images and a table of records for each split."""

import hashlib
import math
import random
from collections.abc import Iterator, Mapping, Sequence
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
from pairloom.curation.takedown.erasing import erased
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.stages.context import DryRunSample, JobContext

_COPIED = ("source", "origin", "url", "id", "extra", "page_lang")
_TRIAL_SPLITS = 32
# A trial reads this many rows for each that it takes.
_TRIAL_SPREAD = 20


class SourcePlan(NamedTuple):
    location: str
    settings: SourceSettings
    splits: list[Split]
    notes: Notes


def plan(sources: Mapping[str, SourceSettings]) -> list[SourcePlan]:
    plans = []
    for location, settings in sources.items():
        notes = Notes()
        plans.append(SourcePlan(location, settings, reading.plan(location, settings, notes, checked=True), notes))
    return plans


def ingest(engine: Engine, job: JobContext, plans: Sequence[SourcePlan]) -> dict[str, Source]:
    tasks = [(split, source.settings) for source in plans for split in source.splits]
    total = sum(split.rows for split, _ in tasks)
    if job.trial and total > job.trial.rows:
        tasks, total = _drawn_splits(tasks, job.trial), job.trial.rows
        job = replace(job, trial=job.trial._replace(rows=math.ceil(job.trial.rows / len(tasks))))
    results = engine.run("Reading", tasks, partial(stage_split, job), total=total, unit="rows")
    by_source: dict[str, list[dict[str, Any]]] = {source.location: [] for source in plans}
    for (split, _), result in zip(tasks, results, strict=True):
        by_source[split.location].append(result)
    return {
        location: Source(
            location=location,
            settings=settings.model_dump(mode="json"),
            stored_with=digest(job.settings.image),
            splits=[StagedSplit(**result) for result in by_source[location]],
            notes=Notes.summed([notes.as_json(), *(result["notes"] for result in by_source[location])]).as_json(),
        )
        for location, settings, _, notes in plans
    }


def stage_split(job: JobContext, task: tuple[Split, SourceSettings]) -> dict[str, Any]:
    def is_whole(result: dict[str, Any]) -> bool:
        whole = job.store.exists(result["records"]) and all(is_stored(job.store, pack) for pack in result["packs"])
        advance(result["rows"] if whole else 0)
        return whole

    split, settings = task
    inputs = [
        reading.READING_VERSION,
        split.location,
        split.kind,
        split.part,
        reading.stamp(split, settings),
        settings,
        job.settings.image,
        job.trial,
    ]
    return job.once("ingest", inputs, partial(_read_split, job, split, settings), is_whole)


def _read_split(job: JobContext, split: Split, settings: SourceSettings) -> dict[str, Any]:
    notes = Notes()
    rows, facts, read = [], [], reading.read(split, settings, notes)
    seen: dict[bytes, dict[str, Any]] = {}

    def stored(original: bytes) -> dict[str, Any]:
        # A table with one row for each caption repeats its images.
        if (checksum := hashlib.sha256(original).digest()) not in seen:
            seen[checksum], jpeg = stored_form(original, job.settings.image)
            if jpeg:
                pack.add(seen[checksum]["key"], jpeg)
        return seen[checksum]

    with PackWriter(job.store) as pack:
        for record in _drawn_rows(read, split, job.trial) if job.trial else read:
            captions = [caption._asdict() for caption in record.captions]
            rows.append({name: getattr(record, name) for name in _COPIED} | {"captions": captions})
            if record.failure:
                facts.append(failure_facts(record.failure))
            else:
                facts.append({} if record.image is None else stored(record.image))
            advance(1)
        images = pack.commit(facts, IMAGE_FACTS)
    columns = {name: images[name] for name in images.column_names}
    records = conformed(with_columns(pa.Table.from_pylist(rows, RECORDS), **columns), RECORDS)
    # A URL that was taken down is not requested. Images are checked once all of them are there.
    records = erased(records, pc.and_(job.takedowns.removal.covers(records), pc.is_valid(records["url"])))
    return {
        "records": job.stage_table("records", records),
        "packs": images["pack"].drop_null().unique().to_pylist(),
        "notes": notes.as_json(),
        "rows": len(rows),
        "pairs": sum(max(1, len(row["captions"])) for row in rows),
        "urls": len(rows) - records["url"].null_count,
    }


def _drawn_splits(tasks: list[tuple[Split, SourceSettings]], trial: DryRunSample) -> list[tuple[Split, SourceSettings]]:
    """By their size, so that a short file counts for no more than its rows."""
    rng = random.Random(trial.seed)
    ranked = sorted(tasks, key=lambda task: rng.expovariate(max(1, task[0].rows)))
    typical = ranked[0][0].rows or 1
    return ranked[: min(trial.rows, max(_TRIAL_SPLITS, math.ceil(trial.rows / typical)))]


def _drawn_rows(records: Iterator[Record], split: Split, trial: DryRunSample) -> Iterator[Record]:
    stride = min(_TRIAL_SPREAD, max(1, split.rows // trial.rows))
    return islice(records, random.Random(trial.seed).randrange(stride), trial.rows * stride, stride)
