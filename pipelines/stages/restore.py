"""Carries published samples on from the previous version's tables, when their staged work or their images are gone."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset.bundles import SPLIT_BITS, records_of
from pairloom.curation.dataset.manifest import Manifest, Part, StagedSplit
from pairloom.curation.dataset.privacy import without_private_data
from pairloom.curation.dataset.restored import FACTS, NOT_REQUESTED, records_from, with_earlier_images
from pairloom.curation.dataset.schemas import RECORDS, SAMPLES, conformed
from pairloom.pipelines.engine.chain import Chain, Later
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.stage import Stage
from pairloom.pipelines.engine.steps import Block, advance, by_hash, by_value
from pairloom.pipelines.stages.context import JobContext

FILE_FAILURES = ["file_missing", "file_unreadable"]
# The site's owner or our user said no, which is no accident.
_DELIBERATE = ["blocked_host", "opted_out", "robots_disallowed", "takedown"]


def restore_splits(engine: Engine, job: JobContext, previous: Manifest, numbers: Collection[int]) -> dict[int, str]:
    """A table of records for each of these splits of the previous version, by its number there."""

    def restore() -> list[Any]:
        steps = partial(_by_split, job, sorted(numbers)), partial(_store_records, job)
        return engine.run("Restoring from the ledger", previous.parts, *steps, total=len(previous.parts), unit="tables")

    if not numbers:
        return {}
    inputs = [previous.parts, sorted(numbers)]
    return dict(job.once("restore", inputs, restore, lambda found: all(job.store.exists(at) for _, at in found)))


def _records_of(job: JobContext, numbers: list[int], part: Part) -> pa.Table:
    ledger = job.store.read_table(part.ledger.path)
    samples = job.store.read_table(part.samples.path, ["sample", "texts"]) if part.samples else SAMPLES.empty_table()
    advance(1)
    return records_from(ledger.filter(np.isin(ledger["position"].to_numpy() >> SPLIT_BITS, numbers)), samples)


def _by_split(job: JobContext, numbers: list[int], part: Part) -> Iterator[Block]:
    records = _records_of(job, numbers, part)
    split = pc.shift_right(records["position"], SPLIT_BITS).cast(pa.string())
    return by_value(with_columns(records, split=split), "split", "records")


def _store_records(job: JobContext, split: str, tables: dict[str, pa.Table]) -> tuple[int, str]:
    return int(split), job.stage_table("records", conformed(tables["records"].sort_by("position"), RECORDS))


def carry_images(
    chain: Chain,
    job: JobContext,
    previous: Manifest,
    numbers: Collection[int],
    splits: Later[Mapping[int, StagedSplit]],
    rows: int,
    *,
    is_fetched: bool,
) -> Later[dict[int, StagedSplit]]:
    """Gives rows the image that their origin had in the previous version's splits `numbers`. Returns changed splits.

    Before fetching, those are URLs whose image is published. After it, they are all that could not be reached.
    """
    parts, buckets = previous.parts, chain.engine.buckets(rows)
    counting = Stage("Checking images", [partial(_count, job, is_fetched)], total=rows, unit="rows")
    counts = chain.add(lambda: splits().items(), counting)

    def tasks() -> list[Any]:
        wanted = [task for task, count in zip(splits().items(), counts(), strict=True) if count]
        return [*parts, *wanted] if wanted else []

    steps = partial(_by_origin, job, sorted(numbers), is_fetched, buckets), _join, partial(_fill_in, job)
    results = chain.add(tasks, Stage("Keeping images", steps, total=len(parts), unit="tables"))

    def changed() -> dict[int, StagedSplit]:
        given = splits()
        return {
            number: given[number].model_copy(update=found | {"carried": given[number].carried | found["carried"]})
            for number, found in results()
        }

    return changed


def _without_image(job: JobContext, is_fetched: bool, split: StagedSplit) -> pa.Table:
    records = records_of(job.store, split)
    is_wanted = pc.field("url").is_valid()
    if is_fetched:
        failure = pc.field("failure")
        is_wanted = (is_wanted & failure.is_valid() & ~failure.isin(_DELIBERATE)) | failure.isin(FILE_FAILURES)
    return with_columns(records, row=pa.array(np.arange(len(records)))).filter(is_wanted)


def _count(job: JobContext, is_fetched: bool, task: tuple[int, StagedSplit]) -> int:
    advance(task[1].rows)
    return len(_without_image(job, is_fetched, task[1]))


def _by_origin(
    job: JobContext, numbers: list[int], is_fetched: bool, buckets: int, task: Part | tuple[int, StagedSplit]
) -> Iterator[Block]:
    if isinstance(task, Part):
        had_image = pc.field("key").is_valid() & pc.field("failure").is_null()
        is_published = pc.field("sample").is_valid() & pc.field("copy").is_null()
        records = _records_of(job, numbers, task).filter(had_image if is_fetched else is_published)
        tag, columns = "earlier", ["sample", "position", *FACTS]
    else:
        records = _without_image(job, is_fetched, task[1])
        described = task[1].model_dump_json(include={"records", "start", "rows", "pairs", "urls"})
        records = with_columns(records, split=pa.repeat(f"{task[0]} {described}", len(records)))
        tag, columns = "wanted", ["row", "split"]
    # An earlier release spelled an origin with a secret in another way.
    records = without_private_data(records, job.settings.text)
    return by_hash(records.select(["origin", *columns]), "origin", buckets, tag)


def _join(_: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    if (wanted := tables.get("wanted")) and (earlier := tables.get("earlier")):
        # Of an origin's pairs, one that is published comes first.
        earlier = earlier.sort_by([("sample", "ascending"), ("position", "ascending")])
        rows = pc.index_in(wanted["origin"], earlier["origin"].combine_chunks())
        found = with_columns(earlier.select(FACTS).take(rows), row=wanted["row"], split=wanted["split"])
        yield from by_value(found.filter(rows.is_valid()), "split", "earlier")


def _fill_in(job: JobContext, split: str, tables: dict[str, pa.Table]) -> tuple[int, dict[str, Any]]:
    number, described = split.split(" ", 1)
    records, earlier = records_of(job.store, StagedSplit.model_validate_json(described)), tables["earlier"]
    failures = records["failure"].take(earlier["row"]).fill_null(NOT_REQUESTED).value_counts().to_pylist()
    records = with_earlier_images(records, earlier)
    return int(number), {
        "records": job.stage_table("records", records),
        "start": None,
        "fetched": None,
        "settled_under": None,
        "urls": len(records) - records["url"].null_count,
        "carried": {row["values"]: row["counts"] for row in failures},
    }
