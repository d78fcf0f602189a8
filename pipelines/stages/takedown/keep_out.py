"""Checks what a job has read and fetched against the dataset's takedowns, before anything else is made of it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.tables import run_starts, with_columns
from pairloom.curation.dataset.bundles import Bundle
from pairloom.curation.dataset.leases import exclusive_lock
from pairloom.curation.dataset.manifest import Manifest
from pairloom.curation.dataset.schemas import IMAGES, conformed
from pairloom.curation.dedup.entries import jpegs_of
from pairloom.curation.dedup.picture import Picture
from pairloom.curation.dedup.reviews import read_reviews
from pairloom.curation.fetching.spellings import URL_COLUMNS
from pairloom.curation.takedown.erasing import is_erased
from pairloom.curation.takedown.fingerprints import describable
from pairloom.curation.takedown.removals import UNFINISHED, Removal, Takedowns, record_removal
from pairloom.curation.takedown.suspects import SUSPECTS, evidence_for
from pairloom.pipelines.engine.chain import Chain, Later
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.stage import Stage
from pairloom.pipelines.engine.steps import Block, advance, by_value
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.near_duplicates.describe import segment_codes, stored_codes
from pairloom.pipelines.stages.takedown.look_up import removal_of
from pairloom.pipelines.stages.takedown.staging import erase_images

_COLUMNS = [*URL_COLUMNS, "key", "sha256", "width", "height", "blank", "failure", "pack", "offset", "length"]


class Checked(NamedTuple):
    job: Later[JobContext]
    """It knows which images only may be removed ones."""
    met: Later[list[Removal]]
    """Further addresses of removed images."""


def keep_out(
    chain: Chain, job: JobContext, bundles: Later[Sequence[Bundle]], previous: Manifest | None, total: int
) -> Checked:
    """Once the chain has run, `erase_met` must be called."""
    if not (takedowns := job.takedowns):
        return Checked(lambda: job, list)
    restored = takedowns.restored(read_reviews(job.store))
    steps = partial(_by_pack, job), partial(_check_pack, job, stored_codes(previous), restored)
    results = chain.add(bundles, Stage("Checking takedowns", steps, total=total))

    def informed() -> JobContext:
        found = sorted({key: detail for result in results() for key, detail in result["suspects"].items()}.items())
        suspects = job.stage_table("suspects", pa.table(list(zip(*found, strict=True)), SUSPECTS)) if found else None
        return replace(job, takedowns=replace(takedowns, suspects=suspects))

    return Checked(informed, lambda: [Removal(**result["met"]) for result in results() if result["met"]])


def erase_met(engine: Engine, job: JobContext, checked: Sequence[Checked]) -> JobContext:
    """Erases what is certainly a removed image."""
    if not (found := [removal for at in checked for removal in at.met()]):
        return job
    return replace(job, takedowns=replace(_erase(engine, Removal.union(found)), suspects=job.takedowns.suspects))


def _erase(engine: Engine, met_again: Removal) -> Takedowns:
    with exclusive_lock(store := engine.store):
        was_finished = not store.exists(UNFINISHED)
        record_removal(store, met_again, requested=False)
        takedowns = Takedowns.read(store)
        erase_images(engine, takedowns)
        if was_finished:
            store.remove(UNFINISHED)
    return takedowns


def _by_pack(job: JobContext, bundle: Bundle) -> Iterator[Block]:
    records = bundle.read(job.store, _COLUMNS)
    records = records.filter(pc.invert(is_erased(records)))
    yield from by_value(with_columns(records, home=records["pack"].fill_null("none")), "home", "records")
    advance(bundle.pairs)


def _check_pack(
    job: JobContext, codes: Mapping[str, str], restored: Collection[str], pack: str, tables: dict[str, pa.Table]
) -> dict[str, Any]:
    records, details = tables["records"], {}
    covered = job.takedowns.removal.covers(records)
    readable = records.filter(pc.and_not(pc.is_valid(records["pack"]), covered))
    # A restored record has no pack. It was checked when it came, or by a later takedown.
    if images := describable(readable).sort_by("key"):
        images = images.take(run_starts(images["key"]))
        inputs = [job.takedowns.requests, digest(images["key"].to_pylist())]
        details = job.once("suspects", inputs, partial(_suspects, job, images, codes.get(pack)))
    rows = records.filter(covered)
    return {
        # A blocked address may serve a picture that others have every right to show.
        "met": Removal(urls=removal_of(rows).urls).model_dump() if rows else None,
        "suspects": {key: detail for key, detail in details.items() if key not in restored},
    }


def _suspects(job: JobContext, records: pa.Table, earlier_codes: str | None) -> dict[str, str]:
    """The evidence against each image that resembles a removed one, whose pixels are no longer there to compare."""
    store, takedowns, fingerprint_index = job.store, job.takedowns, job.takedowns.fingerprint_index
    if not fingerprint_index.wanted:
        return {}
    images = conformed(with_columns(records, published=pa.repeat(False, len(records))), IMAGES)
    candidates = fingerprint_index.candidates(images, store.read_table(segment_codes(job, images, earlier_codes)))
    details = {}
    for (image, keys), jpeg in zip(candidates.items(), jpegs_of(store, candidates), strict=True):
        unverified = [key for key in keys if not takedowns.is_spared(image.key, key)]
        if unverified and (distances := fingerprint_index.resembled(Picture(jpeg), unverified)):
            details[image.key] = evidence_for(distances)
    return details
