"""Describes each image once, and takes out the copies of evaluation images."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset.manifest import Manifest
from pairloom.curation.dedup.descriptor import DESCRIPTOR
from pairloom.curation.dedup.entries import (
    CODES,
    Index,
    codes_of,
    entries_of,
    judge_of,
    shortlists,
    with_keys,
    without_keys,
)
from pairloom.curation.dedup.groups import first_links
from pairloom.curation.dedup.index import EXHAUSTIVE, LAST_RANK
from pairloom.curation.dedup.matches import evidence, match_row, matches_table
from pairloom.pipelines.engine.planned import PlannedStage
from pairloom.pipelines.engine.stage import Stage
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.near_duplicates.findings import Decided, DedupRecord, Described, Findings
from pairloom.pipelines.stages.segments import Segment


def describing_evaluation(job: JobContext, evaluation: Mapping[str, Sequence[Segment]]) -> PlannedStage[Findings]:
    tasks = [(location, segment) for location, segments in evaluation.items() for segment in segments]
    step, total = partial(_evaluation_entries, job), sum(segment.images for _, segment in tasks)
    stage = Stage("Describing evaluation images", [step], total=total, unit="images", planned_tasks=len(tasks))
    return PlannedStage(stage, lambda _: tasks, _record_evaluation)


def describing(job: JobContext, images: int) -> PlannedStage[Findings]:
    stage = Stage("Describing images", [partial(_describe_segment, job)], total=images, unit="images")
    return PlannedStage(stage, _to_describe, record_segments)


def record_segments(found: Findings, results: list[Any]) -> None:
    segments = {segment.name: segment for segment in map(Described.from_json, results)}
    found.segments = dict(sorted((found.segments | segments).items()))


def _record_evaluation(found: Findings, results: list[Any]) -> None:
    for location, entries in results:
        found.held_out[location] = (*found.held_out.get(location, ()), entries)


class _Task(NamedTuple):
    name: str
    images: str
    held_out: Mapping[str, tuple[str, ...]]
    codes: str | None
    """Of an earlier version, also when its decisions no longer hold."""
    decided: Decided | None
    unchanged: Described | None


def _to_describe(found: Findings) -> Iterator[_Task]:
    """A segment that nobody has named gets no task, and none of its files is opened."""
    previous, excluded = found.previous, found.excluded
    for name, table in found.tables.items():
        codes, decided, unchanged = previous.codes.get(name), found.earlier.get(name), None
        if decided and previous.images[name] == table and previous.excluded == excluded and name in previous.sizes:
            unchanged = Described(name, table, previous.sizes[name], codes or "", decided.compared, 0)
            found.segments[name] = unchanged = unchanged._replace(carried=decided.matches, settled=decided)
        if name in found.changed or not unchanged:
            yield _Task(name, table, found.held_out, codes, decided, unchanged)


def _evaluation_entries(job: JobContext, task: tuple[str, Segment]) -> tuple[str, str]:
    images = job.store.read_table(task[1].table)
    codes = job.store.read_table(segment_codes(job, images, None))
    return task[0], job.stage_table("entries", entries_of(images, codes, EXHAUSTIVE))


def _describe_segment(job: JobContext, task: _Task) -> Described:
    store, unchanged = job.store, task.unchanged
    if unchanged and (not unchanged.codes or store.exists(unchanged.codes)):
        advance(unchanged.size)
        return unchanged

    images = store.read_table(task.images)
    codes = segment_codes(job, images, task.codes) if job.settings.dedup.near or task.held_out else ""
    dropped: dict[str, dict[str, Any]] = {}
    for location, entries in task.held_out.items():
        inputs = [DESCRIPTOR, job.settings.dedup, task.name, _named(images), location, entries]
        found = job.table_once("overlaps", inputs, partial(_overlaps, job, task.name, images, codes, location, entries))
        dropped = {row["key"]: row for row in store.read_table(found).to_pylist()} | dropped
    overlaps = matches_table(dropped.values())
    keys = without_keys(images.select(["key"]), overlaps["key"])
    compared = store.put_table("dedup/compared", keys).path
    staged = job.stage_table("overlaps", overlaps) if overlaps else None
    fresh = Described(task.name, task.images, len(images), codes, compared, len(keys), staged)
    return _with_decisions(job, fresh, keys, task.decided) if task.decided else fresh


def _with_decisions(job: JobContext, segment: Described, keys: pa.Table, decided: Decided) -> Described:
    before, matches = map(job.store.read_table, decided)
    staying = with_keys(before, keys["key"])
    has_lost = len(staying) < len(before)
    carried = with_keys(matches.filter(pc.field("verdict") != "dropped"), keys["key"])
    return segment._replace(
        undecided=len(keys) - len(staying),
        carried=job.stage_table("matches", carried) if len(carried) < len(matches) else decided.matches,
        settled=decided._replace(compared=job.stage_table("compared", staying)) if has_lost else decided,
        has_lost=has_lost,
    )


def _named(images: pa.Table) -> str:
    return digest(images["key"].to_pylist())


def stored_codes(manifest: Manifest | None) -> dict[str, str]:
    """A version's tables of codes, by segment."""
    return DedupRecord.of(manifest).codes


def segment_codes(job: JobContext, images: pa.Table, earlier: str | None) -> str:
    """The codes of images that have left the segment stay in its table, in case they come back."""
    store = job.store
    earlier = earlier if earlier and store.exists(earlier) else None
    missing = without_keys(images, store.read_table(earlier, ["key"])["key"]) if earlier else images
    advance(len(images) - len(missing))
    if earlier and not len(missing):
        return earlier

    def extended() -> str:
        known = store.read_table(earlier) if earlier else CODES.empty_table()
        return store.put_table("dedup/codes", pa.concat_tables([known, codes_of(store, missing, advance)])).path

    return job.once("codes", [DESCRIPTOR, earlier, _named(missing)], extended, store.exists)


def _overlaps(
    job: JobContext, segment: str, images: pa.Table, codes: str, location: str, held_out: tuple[str, ...]
) -> pa.Table:
    index = _evaluation_index(job.store.url(), held_out)
    entries = entries_of(images, job.store.read_table(codes), EXHAUSTIVE)
    candidates = index.candidates(with_columns(entries, rank=pa.repeat(LAST_RANK, len(entries))))
    # An exact copy needs no verifying, and must go even if it has too little detail to verify.
    exact = images["key"].filter(pc.is_in(images["key"], index.keys))
    details = {key: {"method": "identical_pixels", "distance": 0} for key in exact.to_pylist()}
    to_verify = {image: others for image, others in shortlists(entries, candidates).items() if image.key not in details}
    for link in first_links(judge_of(job.store, job.settings.dedup), to_verify):
        if link and link.comparison.verdict == "same":
            details[link.image.key] = evidence(link.comparison)
    return matches_table(
        match_row((key, segment), "dropped", "eval_overlap", {"source": location} | detail, None)
        for key, detail in details.items()
    )


@lru_cache(8)
def _evaluation_index(dataset: str, entries: tuple[str, ...]) -> Index:
    return Index(EXHAUSTIVE, map(Store(dataset).read_table, entries))
