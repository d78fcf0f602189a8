"""Withdraws the earlier matches that lead to an image which has left, so that its copies are decided again."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.dedup.plan import IMAGES_PER_SEGMENT_BUCKET, SearchPlan
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import Block, advance, by_hash, by_value
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.near_duplicates.describe import Described
from pairloom.pipelines.stages.near_duplicates.listing import SegmentListing, batched


def withdraw_matches(
    engine: Engine, job: JobContext, segments: Sequence[Described], plan: SearchPlan
) -> list[Described]:
    listing = SegmentListing.of(engine, segments, plan.segment_buckets)
    carrying = [segment for segment in segments if segment.carried]
    tasks = batched(carrying, lambda segment: segment.size, IMAGES_PER_SEGMENT_BUCKET)
    steps = partial(_to_others, job, listing), partial(_broken, job, listing), partial(_withdraw, job, listing)
    results = engine.run("Withdrawing matches", tasks, *steps, total=len(carrying), unit="tables")
    changed = {segment.name: segment for segment in map(Described.from_json, results)}
    return [changed.get(segment.name, segment) for segment in segments]


def _to_others(job: JobContext, listing: SegmentListing, segments: Sequence[Described]) -> Iterator[Block]:
    columns = ["key", "home", "other", "other_home"]
    matches = pa.concat_tables(job.store.read_table(at.carried, columns) for at in segments if at.carried)
    advance(len(segments))
    return by_hash(matches.drop_null(), "other_home", listing.buckets, "matches")


def _broken(job: JobContext, listing: SegmentListing, bucket: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    segments, broken = listing.bucket(int(bucket)), [tables["matches"].slice(0, 0)]
    for name, _, matches in by_value(tables["matches"], "other_home", "matches"):
        if name not in segments:
            broken.append(matches)
        elif segments[name].has_lost:
            remaining = job.store.read_table(segments[name].compared)["key"].combine_chunks()
            broken.append(matches.filter(pc.invert(pc.is_in(matches["other"], remaining))))
    return by_value(pa.concat_tables(broken), "home", "broken")


def _withdraw(job: JobContext, listing: SegmentListing, name: str, tables: dict[str, pa.Table]) -> Described:
    segment = listing.named(name)
    assert segment.carried
    matches, gone = job.store.read_table(segment.carried), tables["broken"]["other"].combine_chunks()
    is_broken = pc.is_in(matches["other"], gone)
    freed = len(matches.filter(is_broken).filter(pc.field("verdict") == "merged"))
    carried = job.stage_table("matches", matches.filter(pc.invert(is_broken)))
    return segment._replace(carried=carried, undecided=segment.undecided + freed)
