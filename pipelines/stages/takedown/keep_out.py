"""Checks what a job has read and fetched against the dataset's takedowns, before anything else is made of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.tables import run_starts, with_columns
from pairloom.curation.dataset.leases import exclusive_lock
from pairloom.curation.dataset.manifest import Manifest, StagedSplit
from pairloom.curation.dataset.schemas import IMAGES, conformed
from pairloom.curation.dedup.entries import jpegs_of
from pairloom.curation.dedup.picture import Picture
from pairloom.curation.takedown.erasing import is_erased
from pairloom.curation.takedown.fingerprints import describable
from pairloom.curation.takedown.removals import UNFINISHED, URL_COLUMNS, Removal, Takedowns, record_removal
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import Block, advance, by_value
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.near_duplicates.describe import segment_codes, stored_codes
from pairloom.pipelines.stages.takedown.look_up import removal_of
from pairloom.pipelines.stages.takedown.staging import erase_images

_COLUMNS = [*URL_COLUMNS, "key", "sha256", "width", "height", "blank", "failure", "pack", "offset", "length"]


def keep_out(engine: Engine, job: JobContext, splits: Sequence[StagedSplit], previous: Manifest | None) -> JobContext:
    """Erases the copies that have turned up, and gives a job that knows of them."""
    if not job.takedowns:
        return job
    steps = partial(_by_pack, job), partial(_check_pack, job, stored_codes(previous))
    results = engine.run("Checking takedowns", splits, *steps, total=sum(split.rows for split in splits), unit="rows")
    if not (found := [Removal(**result) for result in results if result]):
        return job
    with exclusive_lock(job.store):
        was_finished = not job.store.exists(UNFINISHED)
        record_removal(job.store, Removal.union(found), requested=False)
        takedowns = Takedowns.read(job.store)
        erase_images(engine, takedowns)
        if was_finished:
            job.store.remove(UNFINISHED)
    return replace(job, takedowns=takedowns)


def _by_pack(job: JobContext, split: StagedSplit) -> Iterator[Block]:
    records = job.store.read_table(split.records, _COLUMNS)
    records = records.filter(pc.invert(is_erased(records)))
    yield from by_value(with_columns(records, home=records["pack"].fill_null("none")), "home", "records")
    advance(split.rows)


def _check_pack(
    job: JobContext, codes: Mapping[str, str], pack: str, tables: dict[str, pa.Table]
) -> dict[str, Any] | None:
    records, removal = tables["records"], job.takedowns.removal
    images = describable(records.filter(pc.invert(removal.covers(records)))).sort_by("key")
    images = images.take(run_starts(images["key"]))
    inputs = [job.takedowns.requests, digest(images["key"].to_pylist())]
    copies = job.once("copies", inputs, partial(_recognised, job, images, codes.get(pack))) if images else []
    rows = records.filter(pc.or_(removal.covers(records), Removal(keys=copies).covers(records)))
    # A blocked address may serve a picture that others have every right to show.
    return Removal(keys=copies, urls=removal_of(rows).urls).model_dump() if rows else None


def _recognised(job: JobContext, records: pa.Table, earlier_codes: str | None) -> list[str]:
    """The removed pixels are gone, so the fingerprints decide alone."""
    store, fingerprint_index, spared = job.store, job.takedowns.fingerprint_index, set(job.takedowns.removal.spared)
    if not fingerprint_index.wanted:
        return []
    images = conformed(with_columns(records, published=pa.repeat(False, len(records))), IMAGES)
    suspects = fingerprint_index.suspects(images, store.read_table(segment_codes(job, images, earlier_codes)))
    jpegs = jpegs_of(store, suspects)
    return [
        image.key
        for (image, keys), jpeg in zip(suspects.items(), jpegs, strict=True)
        if image.key not in spared and fingerprint_index.recognises(Picture(jpeg), keys)
    ]
