"""Screens pairs one by one, then brings the copies of each image together."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.dataset.manifest import Manifest, StagedSplit
from pairloom.curation.dataset.pairs import cleaned_texts, pairs_of
from pairloom.curation.dataset.schemas import MATCHES, PAIRS, conformed
from pairloom.curation.dedup.exact import assign_samples, distinct_images, first_copies, gather_texts
from pairloom.curation.filters.blocklists import Blocklists
from pairloom.curation.filters.custom import apply_function, code_digest
from pairloom.curation.filters.rules import apply_rules, is_live
from pairloom.curation.storage import digest
from pairloom.curation.tables import with_columns
from pairloom.curation.takedown.erasing import erased, is_erased
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import Block, advance, by_hash, by_value
from pairloom.pipelines.job import Home, Job

_SPLIT_BITS = 32
_COPY_COLUMNS = ["key", "position", "width", "height", "pack", "offset", "length"]


class Input(NamedTuple):
    """A stored table that enters a shuffle under `tag`."""

    tag: str
    path: str
    split_index: int = 0


def screen(engine: Engine, job: Job, splits: Sequence[StagedSplit], blocklists: Blocklists) -> list[Input]:
    """Cleans texts and applies the rules. Gives a table of pairs for each split."""
    function = job.settings.filter.function
    listed = digest(sorted(blocklists.hosts), sorted(blocklists.hashes), function and code_digest(function))
    step = partial(_screen_split, job, blocklists, listed)
    paths = engine.run("Cleaning texts", splits, step, total=sum(split.pairs for split in splits))
    return [Input("pairs", path, index) for index, path in enumerate(paths)]


def _screen_split(job: Job, blocklists: Blocklists, listed: str, split: StagedSplit) -> str:
    store, settings = job.store, job.settings
    inputs = [split.records, settings.text, job.takedowns.requests]

    def screened() -> pa.Table:
        records = store.read_table(split.records)
        # A job beside this one may have staged the same split again, and not have checked it yet.
        records = erased(records, job.takedowns.order.covers(records)) if job.takedowns else records
        pairs = pairs_of(
            records, store.read_table(job.table_once("texts", inputs, partial(cleaned_texts, records, settings.text)))
        )
        pairs = apply_rules(erased(pairs, is_erased(pairs)), settings.filter, blocklists)
        if settings.filter.function:
            pairs = apply_function(store, pairs, settings.filter.function)
        return conformed(pairs, PAIRS)

    path = job.table_once("screened", [*inputs, settings.filter, listed], screened)
    advance(split.pairs)
    return path


def find_images(engine: Engine, job: Job, screened: list[Input], previous: Manifest | None, total: int) -> list[Home]:
    """The distinct images that passed the rules, as a table with the IMAGES schema for each home."""
    steps = partial(_spread_copies, job, engine.buckets(total)), _one_of_each, partial(_store_images, job)
    inputs = screened + _published(previous)
    return [Home(*home) for home in engine.run("Finding exact copies", inputs, *steps, total=total)]


def _published(previous: Manifest | None) -> list[Input]:
    return [Input("published", part.samples.path) for part in (previous.parts if previous else []) if part.samples]


def _spread_published(job: Job, buckets: int, source: Input) -> Iterator[Block]:
    return by_hash(job.store.read_table(source.path, ["sample", "home"]), "sample", buckets, source.tag)


def _read_pairs(job: Job, source: Input, columns: list[str] | None = None) -> pa.Table:
    pairs = job.store.read_table(source.path, columns)
    advance(len(pairs))
    return with_columns(pairs, position=pc.add(pairs["position"], source.split_index << _SPLIT_BITS))


def _spread_copies(job: Job, buckets: int, source: Input) -> Iterator[Block]:
    if source.tag == "published":
        return _spread_published(job, buckets, source)
    pairs = _read_pairs(job, source, [*_COPY_COLUMNS, "verdict"])
    return by_hash(first_copies(pairs.filter(is_live(pairs)).select(_COPY_COLUMNS)), "key", buckets, source.tag)


def _one_of_each(_: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    if "pairs" in tables:
        yield from by_value(distinct_images(tables["pairs"], tables.get("published")), "home", "images")


def _store_images(job: Job, home: str, tables: dict[str, pa.Table]) -> Home:
    images = tables["images"].sort_by("key")
    return Home(home, job.stage_table("images", images), len(images), len(images))


def merge(
    engine: Engine, job: Job, screened: list[Input], previous: Manifest | None, matches: Sequence[str], total: int
) -> list[Home]:
    """Sends every pair to the home of its sample. Gives a table with the PAIRS schema for each home."""
    inputs = [*screened, *_published(previous), *(Input("matches", at) for at in matches)]
    steps = partial(_spread_pairs, job, engine.buckets(total)), _to_homes, partial(_store_pairs, job)
    return [Home(*home) for home in engine.run("Merging copies", inputs, *steps, total=total)]


def _spread_pairs(job: Job, buckets: int, source: Input) -> Iterator[Block]:
    if source.tag == "published":
        return _spread_published(job, buckets, source)
    if source.tag == "matches":
        return by_hash(job.store.read_table(source.path), "key", buckets, source.tag)
    pairs = _read_pairs(job, source)
    # Pairs that join no sample still need a place in the ledger: one for each split.
    pairs = with_columns(
        pairs,
        home=pa.repeat(f"unused-{source.split_index}", len(pairs)),
        route=pc.coalesce(pairs["key"], pairs["source"]),
    )
    return by_hash(pairs, "route", buckets, source.tag)


def _to_homes(_: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    if pairs := tables.get("pairs"):
        # Found again here, so that a job with nothing to compare needs no shuffle of its images.
        images = distinct_images(pairs.select(_COPY_COLUMNS).filter(is_live(pairs)), tables.get("published"))
        matches = tables.get("matches", MATCHES.empty_table())
        yield from by_value(assign_samples(pairs.drop_columns("route"), images, matches), "home", "pairs")


def _store_pairs(job: Job, home: str, tables: dict[str, pa.Table]) -> Home:
    pairs = gather_texts(tables["pairs"], job.settings.publish.max_texts, job.settings.filter.placeholders)
    return Home(home, job.stage_table("pairs", pairs), pc.count_distinct(pairs["sample"]).as_py(), len(pairs))
