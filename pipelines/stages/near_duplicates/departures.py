"""Withdraws the earlier matches that lead to an image which has left, so that its copies are decided again."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.dedup.plan import IMAGES_PER_SEGMENT_BUCKET, segment_buckets
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.planned import PlannedStage
from pairloom.pipelines.engine.stage import Stage
from pairloom.pipelines.engine.steps import Block, advance, by_hash, by_value
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.near_duplicates.describe import record_segments
from pairloom.pipelines.stages.near_duplicates.findings import Described, Findings
from pairloom.pipelines.stages.near_duplicates.scratch_lists import ScratchList, SegmentList, batched


def withdrawing(engine: Engine, job: JobContext, images: int) -> PlannedStage[Findings]:
    listed, tasks = SegmentList(ScratchList.new(engine)), segment_buckets(images)
    steps = partial(_to_others, job, listed), partial(_broken, job, listed), partial(_withdraw, job, listed)
    stage = Stage("Withdrawing matches", steps, total=images, unit="images", planned_tasks=tasks)
    return PlannedStage(stage, partial(_carrying, listed), record_segments)


def _carrying(listed: SegmentList, found: Findings) -> list[list[Described]]:
    segments = found.segments.values()
    if not (found.vanished or any(segment.has_lost for segment in segments)):
        return []
    listed.write(segments)
    return batched((at for at in segments if at.carried), lambda at: at.size, IMAGES_PER_SEGMENT_BUCKET)


def _to_others(job: JobContext, listed: SegmentList, segments: Sequence[Described]) -> Iterator[Block]:
    columns = ["key", "home", "other", "other_home"]
    matches = pa.concat_tables(job.store.read_table(at.carried, columns) for at in segments if at.carried)
    advance(sum(segment.size for segment in segments))
    return by_hash(matches.drop_null(), "other_home", listed.buckets, "matches")


def _broken(job: JobContext, listed: SegmentList, bucket: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    segments, broken = listed.bucket(int(bucket)), [tables["matches"].slice(0, 0)]
    for name, _, matches in by_value(tables["matches"], "other_home", "matches"):
        if name not in segments:
            broken.append(matches)
        elif segments[name].has_lost:
            remaining = job.store.read_table(segments[name].compared)["key"].combine_chunks()
            broken.append(matches.filter(pc.invert(pc.is_in(matches["other"], remaining))))
    return by_value(pa.concat_tables(broken), "home", "broken")


def _withdraw(job: JobContext, listed: SegmentList, name: str, tables: dict[str, pa.Table]) -> Described:
    segment = listed.named(name)
    assert segment.carried
    matches, gone = job.store.read_table(segment.carried), tables["broken"]["other"].combine_chunks()
    is_broken = pc.is_in(matches["other"], gone)
    freed = len(matches.filter(is_broken).filter(pc.field("verdict") == "merged"))
    carried = job.stage_table("matches", matches.filter(pc.invert(is_broken)))
    return segment._replace(carried=carried, undecided=segment.undecided + freed)
