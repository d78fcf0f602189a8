"""Reads sources into staging: a pack of stored images and a table of records for each split."""

import hashlib
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset.manifest import Source, StagedSplit
from pairloom.curation.dataset.packs import PackWriter, failure_facts, pack_path, stored_form
from pairloom.curation.dataset.schemas import IMAGE_FACTS, RECORDS, conformed
from pairloom.curation.sources import reading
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


def ingest(
    engine: Engine, job: JobContext, named: Sequence[str], given: SourceSettings, earlier: Sequence[Source]
) -> list[Source]:
    """Earlier sources come first. One that is not named again is read only if its staged copy will not do."""
    stored_with = digest(job.settings.image)
    sources = {source.location: source for source in earlier}
    unread = {
        source.location: SourceSettings(**source.settings)
        for source in earlier
        if source.stored_with != stored_with or not all(job.store.exists(split.records) for split in source.splits)
    }
    # Column names and the like belong to the sources that they were given with.
    for location in named:
        known = SourceSettings(**sources[location].settings if location in sources else {})
        unread[location] = known.model_copy(update=given.model_dump(exclude_unset=True))
    tasks = [(split, settings) for location, settings in unread.items() for split in reading.plan(location, settings)]
    total = sum(split.rows for split, _ in tasks)
    if job.trial and total > job.trial.rows:
        tasks, total = _drawn_splits(tasks, job.trial), job.trial.rows
        job = replace(job, trial=job.trial._replace(rows=math.ceil(job.trial.rows / len(tasks))))
    results = engine.run("Reading", tasks, partial(stage_split, job), total=total, unit="rows")
    for location, settings in unread.items():
        sources[location] = Source(
            location=location, settings=settings.model_dump(mode="json"), stored_with=stored_with, splits=[]
        )
    for (split, _), result in zip(tasks, results, strict=True):
        sources[split.location].splits.append(StagedSplit(**result))
    return list(sources.values())


def stage_split(job: JobContext, task: tuple[Split, SourceSettings]) -> dict[str, Any]:
    def is_whole(result: dict[str, Any]) -> bool:
        whole = all(map(job.store.exists, [result["records"], *map(pack_path, result["packs"])]))
        advance(result["rows"] if whole else 0)
        return whole

    split, settings = task
    inputs = [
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
    rows, facts, read = [], [], reading.read(split, settings)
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
