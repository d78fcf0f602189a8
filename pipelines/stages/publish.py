"""Writes a version's shards and tables. Nothing written here is visible until the manifest is."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.store import Store
from pairloom.curation.dataset import retiring
from pairloom.curation.dataset.embeddings import embeddings_table
from pairloom.curation.dataset.manifest import SHARD_FORMAT, Part, Reference
from pairloom.curation.dataset.parts import PartTables
from pairloom.curation.dataset.paths import SourcePaths
from pairloom.curation.dataset.verdicts import settle
from pairloom.curation.report.summary import summarize
from pairloom.curation.report.totals import stage_summary
from pairloom.pipelines.engine.chain import Chain, Later
from pairloom.pipelines.engine.stage import Stage
from pairloom.pipelines.engine.steps import Block, advance, by_value
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.index_names import chain_and_index
from pairloom.pipelines.stages.segments import Segment

# Loaders give each worker whole shards, so even a small dataset gets several.
_MIN_SHARDS = 8
_MIN_SHARD_SAMPLES = 256


class PartPlan(NamedTuple):
    segments: list[Segment]
    earlier: Part | None
    number: int = 0


class Written(NamedTuple):
    parts: list[Part]
    summaries: dict[str, str]
    """Where each part's summary for the report is staged, by its ledger."""


def publish_parts(
    chain: Chain,
    job: JobContext,
    segments: Later[Sequence[Segment]],
    reference: Reference | None,
    earlier: Sequence[Part],
    paths: SourcePaths,
    images: Later[int],
    searched: Mapping[str, int],
    total: int,
) -> Written:
    """Runs the chain, and writes the parts that have these segments. `images` are those of the whole version.

    `searched` has the other tables that belong in the index of names.
    """
    size = job.settings.publish.shard_samples
    chain.add(
        lambda: _plan_parts(segments(), earlier, shard_target(images(), size)),
        *publishing(job, reference, paths, total),
    )
    tasks, stages = chain.taken()
    parts = chain_and_index(chain.engine, tasks, *stages, others=searched) if stages else []
    return Written([Part(**part) for part in parts], {part["ledger"]["path"]: part["summary"] for part in parts})


def publishing(
    job: JobContext,
    reference: Reference | None,
    paths: SourcePaths,
    total: int,
) -> list[Stage]:
    """Its tasks are PartPlans. Its results are None, or a Part's fields and `summary`, in order of `number`."""
    steps = partial(_publish, job, reference, paths), partial(_draft_or_pass_on, job.store)
    return [Stage("Publishing", steps, total=total)]


def shard_target(samples: int, shard_samples: int) -> int:
    return min(shard_samples, max(_MIN_SHARD_SAMPLES, samples // _MIN_SHARDS))


def _plan_parts(segments: Sequence[Segment], earlier: Sequence[Part], target: int) -> list[PartPlan]:
    """Segments stay in the part that has them; new ones fill new parts."""
    unplaced = {segment.name: segment for segment in segments}
    plans = [PartPlan([unplaced.pop(name) for name in part.segments if name in unplaced], part) for part in earlier]
    filled = target
    for segment in unplaced.values():
        if filled >= target:
            plans.append(PartPlan([], None))
            filled = 0
        plans[-1].segments.append(segment)
        filled += segment.images or segment.rows
    return [plan._replace(number=number) for number, plan in enumerate(plans) if plan.segments]


def _publish(job: JobContext, reference: Reference | None, paths: SourcePaths, plan: PartPlan) -> Iterator[Block]:
    def is_whole(part: dict[str, Any]) -> bool:
        return all(map(job.store.holds, Part(**part).blobs)) and job.store.exists(part["summary"])

    inputs = [SHARD_FORMAT, plan.segments, reference, plan.earlier]
    try:
        part = job.once("publish", inputs, partial(_write_part, job, reference, paths, plan), is_whole)
    except OSError as error:
        raise PairloomError(f"cannot write the shard that begins with pack {plan.segments[0].name}: {error}") from error
    yield Block(f"part {plan.number:09} {plan.segments[0].name}", "part", pa.table({"json": [json.dumps(part)]}))
    if samples := Part(**part).samples:
        pairs = pa.concat_tables(job.store.read_table(segment.table, retiring.ADDRESSED) for segment in plan.segments)
        moves = retiring.moves_of(pairs, job.store.read_table(samples.path, retiring.PLACED))
        yield from by_value(moves, "pack", "moves")
    advance(part["pair_count"])


def _draft_or_pass_on(store: Store, key: str, tables: dict[str, pa.Table]) -> dict[str, Any] | None:
    """A pack's images may be in many parts, so they meet in a shuffle."""
    if "part" in tables:
        return json.loads(tables["part"]["json"][0].as_py())
    retiring.draft(store, key, tables["moves"])
    return None


def _write_part(job: JobContext, reference: Reference | None, paths: SourcePaths, plan: PartPlan) -> dict[str, Any]:
    store, earlier = job.store, plan.earlier
    pairs, survivors = settle(pa.concat_tables(store.read_table(segment.table) for segment in plan.segments))
    keys = survivors["sample"]
    before = store.read_table(earlier.samples.path, ["sample"]) if earlier and earlier.samples else None
    embeddings = embeddings_table(store, reference, survivors) if reference and survivors else None
    part = PartTables(pairs, survivors, embeddings).stored(
        store, [segment.name for segment in plan.segments], paths, earlier
    )
    added = len(keys) - (len(keys.filter(pc.is_in(keys, before["sample"].combine_chunks()))) if before else 0)
    return part.model_dump() | {"summary": stage_summary(store, summarize(pairs, survivors, added))}
