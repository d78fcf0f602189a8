"""Finds the distinct images among the pairs that passed the rules."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset.bundles import Bundle
from pairloom.curation.dataset.carried import Carried
from pairloom.curation.dataset.hash_index import HashRun
from pairloom.curation.dataset.manifest import Part
from pairloom.curation.dataset.restored import with_published_pixels
from pairloom.curation.dataset.verdicts import is_live
from pairloom.curation.dedup.exact import distinct_images, first_copies
from pairloom.pipelines.engine.chain import Chain, Later
from pairloom.pipelines.engine.stage import Memo, Stage
from pairloom.pipelines.engine.steps import Block, advance, by_hash, by_value
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.indexing import extend_index, look_up_names
from pairloom.pipelines.stages.segments import Segment

COPY_COLUMNS = ["key", "position", "width", "height", "pack", "offset", "length"]
# What the shuffles by key need of each kind of table but pairs. The key comes first.
_JOINED_COLUMNS = {
    "published": ["sample", "home", "shard", "offset", "length"],
    "known": ["key", "home"],
    "matches": ["key", "verdict", "reason", "other", "other_home", "detail"],
}


class ShuffleInput(NamedTuple):
    """A stored table that enters a shuffle under `tag`."""

    tag: str
    path: str
    bundle: Bundle | None = None
    """For pairs."""


class DistinctImages(NamedTuple):
    changed: Later[list[Segment]]
    """The segments that gain an image, each with its whole IMAGES table."""
    met_again: Later[list[str]]
    """The carried segments that have one of the pairs' images already."""


def find_images(
    chain: Chain,
    job: JobContext,
    cleaned: Later[list[ShuffleInput]],
    published: Sequence[Part],
    carried: Carried,
    total: int,
) -> DistinctImages:
    """The distinct images that passed the rules. `published` has the parts whose pairs are among those cleaned."""
    met_again = look_up_names(chain, "Looking up images", carried.keys, cleaned, partial(_live_keys, job), total)
    tables, shared = {name: path for name, (path, _) in carried.images.items()}, chain.engine.memo()
    shared.write(tables)
    samples = published_inputs(published)
    steps = partial(_spread_copies, job, chain.engine.buckets(total)), _one_of_each, partial(_store_images, job, shared)
    found = chain.add(
        lambda: [*cleaned(), *samples, *(ShuffleInput("known", shared.read()[name]) for name in met_again())],
        Stage("Finding exact copies", steps, total=total),
    )
    return DistinctImages(lambda: list(map(Segment._make, found())), met_again)


def index_images(
    chain: Chain, job: JobContext, runs: Sequence[HashRun], changed: Sequence[Segment]
) -> Later[list[HashRun]]:
    total = sum(segment.images for segment in changed)
    return extend_index(chain, "Indexing images", runs, lambda: changed, partial(_entries, job), total)


def published_inputs(parts: Sequence[Part]) -> list[ShuffleInput]:
    return [ShuffleInput("published", part.samples.path) for part in parts if part.samples]


def spread_by_key(job: JobContext, buckets: int, source: ShuffleInput) -> Iterator[Block]:
    columns = _JOINED_COLUMNS[source.tag]
    return by_hash(job.store.read_table(source.path, columns), columns[0], buckets, source.tag)


def read_pairs(job: JobContext, path: str, bundle: Bundle, columns: list[str] | None = None) -> pa.Table:
    pairs = job.store.read_table(path, columns)
    advance(len(pairs))
    return with_columns(pairs, position=pa.array(bundle.positions()))


def _live_keys(job: JobContext, source: ShuffleInput) -> pa.ChunkedArray:
    pairs = job.store.read_table(source.path, ["key", "verdict"])
    return pairs["key"].filter(is_live(pairs))


def _entries(job: JobContext, segment: Segment) -> pa.Table:
    return job.store.read_table(segment.table, ["key", "home"]).rename_columns(["text", "name"])


def _spread_copies(job: JobContext, buckets: int, source: ShuffleInput) -> Iterator[Block]:
    if not source.bundle:
        return spread_by_key(job, buckets, source)
    pairs = read_pairs(job, source.path, source.bundle, [*COPY_COLUMNS, "verdict", "earlier"])
    live, is_restored = pairs.filter(is_live(pairs)), pc.field("pack").is_null()
    copies = pa.concat_tables([first_copies(live.filter(~is_restored)), live.filter(is_restored)])
    return by_hash(copies, "key", buckets, source.tag)


def _one_of_each(_: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    if "pairs" in tables:
        copies = with_published_pixels(tables["pairs"], published := tables.get("published"))
        if known := tables.get("known"):
            copies = copies.filter(pc.invert(pc.is_in(copies["key"], known["key"].combine_chunks())))
        yield from by_value(distinct_images(copies.filter(is_live(copies)), published), "home", "images")


def _store_images(job: JobContext, carried: Memo, segment: str, tables: dict[str, pa.Table]) -> Segment:
    # A rule may have turned an image of an earlier pack away for its text, and another row now lets it in.
    earlier = [job.store.read_table(path)] if (path := carried.read().get(segment)) else []
    images = pa.concat_tables([*earlier, tables["images"]]).sort_by("key")
    return Segment(segment, job.stage_table("images", images), len(images), len(images))
