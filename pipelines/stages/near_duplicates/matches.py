"""Compares distinct images with each other and with evaluation sources, in one pipeline."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.progress import say
from pairloom.curation.dataset.manifest import Manifest
from pairloom.curation.dedup.descriptor import DESCRIPTOR
from pairloom.curation.dedup.reviews import Review, read_reviews
from pairloom.curation.dedup.runs import FOLDER, StoredIndex
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.planned import PlannedStage, run_planned
from pairloom.pipelines.engine.stage import Stage
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.near_duplicates.departures import withdrawing
from pairloom.pipelines.stages.near_duplicates.describe import describing, describing_evaluation
from pairloom.pipelines.stages.near_duplicates.findings import Decided, DedupRecord, Findings
from pairloom.pipelines.stages.near_duplicates.resolve import resolving
from pairloom.pipelines.stages.near_duplicates.review import recording, reviewed_segments, reviewing
from pairloom.pipelines.stages.near_duplicates.search import link_segment, searching_all, searching_index
from pairloom.pipelines.stages.near_duplicates.stored_index import preparing_index, storing_index
from pairloom.pipelines.stages.segments import Segment


class Matches(NamedTuple):
    tables: dict[str, str]
    """The MATCHES table of every segment. There are none if nothing is compared or reviewed."""
    touched: set[str]
    """The segments whose table is new or has changed, and those with the survivor of a merge that came or went."""
    dedup: dict[str, Any]
    """What the next version needs in order to look only at its new images."""


def find_matches(
    engine: Engine,
    job: JobContext,
    changed: Sequence[Segment],
    evaluation: Mapping[str, Sequence[Segment]],
    previous: Manifest | None,
    *,
    gone: Collection[str] | None = None,
    before: tuple[Sequence[Any], Sequence[Stage]] = ((), ()),
) -> Matches:
    """`changed` has the whole IMAGES table of each segment that is new or differs from the previous version's.

    The other segments stay, but for those that are `gone`; by default all are. `before` has tasks, and stages whose
    results are more changed segments. The largest `total` of these must not be below the images in those segments.
    """
    record, reviews, rules = DedupRecord.of(previous), read_reviews(job.store), digest(DESCRIPTOR, job.settings.dedup)
    # Under other settings every image is decided again, from its stored code.
    holds, (tasks, first_stages) = record.rules == rules, before
    start = Findings(
        previous=record,
        earlier=record.decided if holds else {},
        index=StoredIndex.from_record(record.index) if holds else None,
        changed={segment.name: segment for segment in changed},
        gone=None if gone is None else set(gone),
    )
    arriving = sum(segment.images for segment in changed) + max((stage.total for stage in first_stages), default=0)
    stages = partial(_stages, engine, job, start, evaluation, reviews, arriving)
    found = run_planned(engine, start, planned := stages(), tasks=tasks, before=first_stages, record=_add_changed)
    if found.is_damaged and found.index:
        say("The stored index of near duplicates is damaged; it is built again from the descriptors.")
        again = start.model_copy(update={"changed": found.changed, "index": found.index.emptied()})
        if (found := run_planned(engine, again, stages())).is_damaged:
            raise PairloomError(f"{job.store.url(FOLDER)} does not give back what was just written to it")
    # Without any stage, what the previous version had merged comes apart.
    touched = found.touched if planned else set(record.decided)
    return Matches(found.matches, touched, _record_of(found, rules, reviews).model_dump(mode="json"))


def _stages(
    engine: Engine,
    job: JobContext,
    start: Findings,
    evaluation: Mapping[str, Sequence[Segment]],
    reviews: Sequence[Review],
    arriving: int,
) -> list[PlannedStage[Findings]]:
    """Those that may have work. Each finds out on a worker how much, and the counts here are upper bounds."""
    settings = job.settings.dedup
    if not (settings.near or evaluation or reviews):
        return []
    staying = sum(start.previous.sizes.get(name, settings.scan) for name in start.tables.keys() - start.changed.keys())
    images = arriving + staying
    asking = arriving if start.earlier else images
    stages = [describing_evaluation(job, evaluation)] if evaluation else []
    stages += [describing(job, asking), *([withdrawing(engine, job, images)] if start.earlier else [])]
    is_large = settings.near and (images > settings.scan or start.index)
    if settings.near:
        verify = partial(link_segment, job)
        if is_large:
            stages += [preparing_index(engine, job, asking), searching_index(engine, job, verify, asking)]
        stages += [searching_all(engine, job, verify, min(asking, settings.scan)), resolving(engine, job, asking)]
    stages += [
        *(reviewing(job.store, reviews, len(start.tables)) if reviews else []),
        recording(engine, reviews, asking),
    ]
    stages += [storing_index(engine, job, asking)] if is_large else []
    return [replace(stage, tasks=partial(_unless_damaged, stage.tasks)) for stage in stages]


def _unless_damaged(tasks: Callable[[Findings], Iterable[Any]], found: Findings) -> Iterable[Any]:
    return [] if found.is_damaged else tasks(found)


def _add_changed(found: Findings, segments: list[Any]) -> None:
    found.changed |= {segment.name: segment for segment in map(Segment._make, segments)}


def _record_of(found: Findings, rules: str, reviews: Sequence[Review]) -> DedupRecord:
    previous, tables, segments = found.previous, found.tables, found.segments.values()
    sizes = (
        previous.sizes | {at.name: at.images for at in found.changed.values()} | {at.name: at.size for at in segments}
    )
    codes = previous.codes | {at.name: at.codes for at in segments if at.codes}
    return DedupRecord(
        rules=rules,
        excluded=found.excluded,
        reviews=digest(reviews),
        reviewed=reviewed_segments(found),
        images=tables,
        sizes={name: sizes[name] for name in tables if name in sizes},
        codes={name: codes[name] for name in tables if name in codes},
        decided={at.name: Decided(at.compared, found.matches[at.name]) for at in segments},
        index=found.index and found.index.model_dump(mode="json"),
    )
