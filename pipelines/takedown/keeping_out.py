"""Checks what a job has read and fetched against the dataset's takedowns, before anything else is made of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.dataset.leases import alone
from pairloom.curation.dataset.manifest import Manifest, StagedSplit
from pairloom.curation.dataset.schemas import IMAGES, conformed
from pairloom.curation.dedup.entries import jpegs_of
from pairloom.curation.dedup.picture import Picture
from pairloom.curation.storage import digest
from pairloom.curation.tables import run_starts, with_columns
from pairloom.curation.takedown.erasing import is_erased
from pairloom.curation.takedown.fingerprints import describable
from pairloom.curation.takedown.orders import UNFINISHED, URL_COLUMNS, Order, Takedowns, record_order
from pairloom.pipelines.dedup.describing import home_codes, stored_codes
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import Block, advance, by_value
from pairloom.pipelines.job import Job
from pairloom.pipelines.takedown.finding import order_of
from pairloom.pipelines.takedown.staging import erase_images

_COLUMNS = [*URL_COLUMNS, "key", "sha256", "width", "height", "blank", "failure", "pack", "offset", "length"]


def keep_out(engine: Engine, job: Job, splits: Sequence[StagedSplit], previous: Manifest | None) -> Job:
    """Erases the copies that have turned up, and gives a job that knows of them."""
    if not job.takedowns:
        return job
    steps = partial(_by_pack, job), partial(_check_pack, job, stored_codes(previous))
    results = engine.run("Checking takedowns", splits, *steps, total=sum(split.rows for split in splits), unit="rows")
    if not (found := [Order(**result) for result in results if result]):
        return job
    with alone(job.store):
        was_finished = not job.store.exists(UNFINISHED)
        record_order(job.store, Order.union(found), requested=False)
        takedowns = Takedowns.read(job.store)
        erase_images(engine, takedowns)
        if was_finished:
            job.store.remove(UNFINISHED)
    return replace(job, takedowns=takedowns)


def _by_pack(job: Job, split: StagedSplit) -> Iterator[Block]:
    records = job.store.read_table(split.records, _COLUMNS)
    records = records.filter(pc.invert(is_erased(records)))
    yield from by_value(with_columns(records, home=records["pack"].fill_null("none")), "home", "records")
    advance(split.rows)


def _check_pack(job: Job, codes: Mapping[str, str], pack: str, tables: dict[str, pa.Table]) -> dict[str, Any] | None:
    records, order = tables["records"], job.takedowns.order
    images = describable(records.filter(pc.invert(order.covers(records)))).sort_by("key")
    images = images.take(run_starts(images["key"]))
    inputs = [job.takedowns.requests, digest(images["key"].to_pylist())]
    copies = job.once("copies", inputs, partial(_recognised, job, images, codes.get(pack))) if images else []
    rows = records.filter(pc.or_(order.covers(records), Order(keys=copies).covers(records)))
    # A blocked address may serve a picture that others have every right to show.
    return Order(keys=copies, urls=order_of(rows).urls).model_dump() if rows else None


def _recognised(job: Job, records: pa.Table, earlier_codes: str | None) -> list[str]:
    """The removed pixels are gone, so the fingerprints decide alone."""
    store, lookout, spared = job.store, job.takedowns.lookout, set(job.takedowns.order.spared)
    if not lookout.wanted:
        return []
    images = conformed(with_columns(records, published=pa.repeat(False, len(records))), IMAGES)
    suspects = lookout.suspects(images, store.read_table(home_codes(job, images, earlier_codes)))
    jpegs = jpegs_of(store, suspects)
    return [
        image.key
        for (image, keys), jpeg in zip(suspects.items(), jpegs, strict=True)
        if image.key not in spared and lookout.recognises(Picture(jpeg), keys)
    ]
