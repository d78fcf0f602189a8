"""Finds the distinct images among the pairs that passed the rules."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset.manifest import Manifest
from pairloom.curation.dataset.restored import with_published_pixels
from pairloom.curation.dataset.verdicts import is_live
from pairloom.curation.dedup.exact import distinct_images, first_copies
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import Block, advance, by_hash, by_value
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.segments import Segment

SPLIT_BITS = 32
COPY_COLUMNS = ["key", "position", "width", "height", "pack", "offset", "length"]


class ShuffleInput(NamedTuple):
    """A stored table that enters a shuffle under `tag`."""

    tag: str
    path: str
    split_index: int = 0


def find_images(
    engine: Engine, job: JobContext, cleaned: list[ShuffleInput], previous: Manifest | None, total: int
) -> list[Segment]:
    """The distinct images that passed the rules, as a table with the IMAGES schema for each segment."""
    steps = partial(_spread_copies, job, engine.buckets(total)), _one_of_each, partial(_store_images, job)
    inputs = cleaned + published_inputs(previous)
    return [Segment(*segment) for segment in engine.run("Finding exact copies", inputs, *steps, total=total)]


def published_inputs(previous: Manifest | None) -> list[ShuffleInput]:
    return [
        ShuffleInput("published", part.samples.path) for part in (previous.parts if previous else []) if part.samples
    ]


def spread_published(job: JobContext, buckets: int, source: ShuffleInput) -> Iterator[Block]:
    return by_hash(
        job.store.read_table(source.path, ["sample", "home", "shard", "offset", "length"]),
        "sample",
        buckets,
        source.tag,
    )


def read_pairs(job: JobContext, source: ShuffleInput, columns: list[str] | None = None) -> pa.Table:
    pairs = job.store.read_table(source.path, columns)
    advance(len(pairs))
    return with_columns(pairs, position=pc.add(pairs["position"], source.split_index << SPLIT_BITS))


def _spread_copies(job: JobContext, buckets: int, source: ShuffleInput) -> Iterator[Block]:
    if source.tag == "published":
        return spread_published(job, buckets, source)
    pairs = read_pairs(job, source, [*COPY_COLUMNS, "verdict", "earlier"])
    live, is_restored = pairs.filter(is_live(pairs)), pc.field("pack").is_null()
    copies = pa.concat_tables([first_copies(live.filter(~is_restored)), live.filter(is_restored)])
    return by_hash(copies, "key", buckets, source.tag)


def _one_of_each(_: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    if "pairs" in tables:
        copies = with_published_pixels(tables["pairs"], published := tables.get("published"))
        yield from by_value(distinct_images(copies.filter(is_live(copies)), published), "home", "images")


def _store_images(job: JobContext, segment: str, tables: dict[str, pa.Table]) -> Segment:
    images = tables["images"].sort_by("key")
    return Segment(segment, job.stage_table("images", images), len(images), len(images))
