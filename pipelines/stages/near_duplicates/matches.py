"""Compares distinct images with each other and with evaluation sources."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.dataset.manifest import Manifest
from pairloom.curation.dedup.descriptor import DESCRIPTOR
from pairloom.curation.dedup.plan import IMAGES_PER_SEGMENT, plan_search
from pairloom.curation.dedup.reviews import read_reviews
from pairloom.curation.dedup.runs import FOLDER, StoredIndex
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.near_duplicates.departures import withdraw_matches
from pairloom.pipelines.stages.near_duplicates.describe import (
    Decided,
    Described,
    EarlierSegment,
    describe_evaluation,
    describe_images,
    stored_codes,
)
from pairloom.pipelines.stages.near_duplicates.resolve import resolve_groups
from pairloom.pipelines.stages.near_duplicates.review import SegmentMatches, final_matches
from pairloom.pipelines.stages.near_duplicates.search import Verifier, link_segment, search
from pairloom.pipelines.stages.near_duplicates.stored_index import IndexChange, empty_index, rebuilt, updated
from pairloom.pipelines.stages.segments import Segment


class Searched(NamedTuple):
    segments: Sequence[Described]
    stored: StoredIndex | None
    """The index of the images that were settled before the search. A small dataset has none."""
    results: list[Any]


def find_matches(
    engine: Engine,
    job: JobContext,
    find_images: Callable[[], Sequence[Segment]],
    evaluation: Mapping[str, Sequence[Segment]],
    previous: Manifest | None,
) -> tuple[list[str], dict[str, Any]]:
    """The version's MATCHES tables, and what the next version needs in order to look only at its new images."""
    settings, reviews = job.settings.dedup, read_reviews(job.store)
    rules, codes = digest(DESCRIPTOR, settings), stored_codes(previous)
    if not (settings.near or evaluation or reviews):
        return [], {"descriptor": DESCRIPTOR, "rules": rules, "images": {}, "codes": codes, "decided": {}}
    images, held_out = find_images(), describe_evaluation(engine, job, evaluation)
    by_segment = {segment.name: SegmentMatches(segment.name, segment.table, []) for segment in images}

    # Under other settings every image is decided again, from its stored code.
    dedup = previous.dedup if previous and settings.near and previous.dedup.get("rules") == rules else {}
    excluded = digest(list(held_out.items()))
    earlier = {
        name: EarlierSegment(
            dedup["images"][name] if dedup.get("excluded") == excluded else None, codes[name], Decided(*at)
        )
        for name, at in dedup.get("decided", {}).items()
    }
    described: Sequence[Described] = []
    index, found = None, {}
    if settings.near or evaluation:
        described = describe_images(engine, job, images, held_out, codes, earlier)
    if settings.near and described:
        stored, verify = StoredIndex.named_in(dedup), partial(link_segment, job)
        described, index, links = search_segments(engine, job, described, earlier, stored, verify)
        found = resolve_groups(engine, job, [segment for segment in map(Segment._make, links) if segment.rows])
    for segment in described:
        tables = segment.overlaps, segment.carried, found.get(segment.name)
        by_segment[segment.name].matches.extend(filter(None, tables))

    matches = final_matches(engine, job, list(by_segment.values()), reviews)
    decided = {at.name: Decided(at.compared, table) for at, table in zip(described, matches, strict=False)}
    return matches, {
        "descriptor": DESCRIPTOR,
        "rules": rules,
        "excluded": excluded,
        "images": {segment.name: segment.table for segment in images},
        "codes": {name: codes[name] for name in by_segment if name in codes} | {at.name: at.codes for at in described},
        "decided": {name: list(tables) for name, tables in decided.items()},
        "index": index and with_survivors(engine, index, described, decided).model_dump(mode="json"),
    }


def search_segments(
    engine: Engine,
    job: JobContext,
    segments: Sequence[Described],
    earlier: Mapping[str, EarlierSegment],
    index: StoredIndex | None,
    verify: Verifier,
) -> Searched:
    """`index` has the survivors of `earlier`."""
    images, vanished = sum(at.size for at in segments), sorted(earlier.keys() - {at.name for at in segments})
    planned = partial(plan_search, images, scan=job.settings.dedup.scan, layout=index.layout if index else None)
    if vanished or any(segment.has_lost for segment in segments):
        segments = withdraw_matches(engine, job, segments, planned(0, engine.workers))
    undecided = sum(segment.undecided for segment in segments)
    plan = planned(undecided, engine.workers)

    changes = [
        IndexChange(at.name, at.images, at.codes, earlier[at.name].decided, at.settled, at.size)
        for at in segments
        if at.settled
    ]
    changes += [
        IndexChange(name, None, earlier[name].codes, earlier[name].decided, None, IMAGES_PER_SEGMENT)
        for name in vanished
    ]
    if index and index.layout == plan.layout:
        index = updated(engine, index, changes)
    elif plan.layout and undecided:
        index = rebuilt(engine, empty_index(job.store, plan.layout, segments), changes)
    else:
        index = None
    results = search(engine, segments, plan, index, verify) if undecided else []
    if results is None and index:
        results = search(engine, segments, plan, index := rebuilt(engine, index, changes), verify)
    if results is None:
        raise PairloomError(f"{job.store.url(FOLDER)} does not give back what was just written to it")
    return Searched(segments, index, results)


def with_survivors(
    engine: Engine, index: StoredIndex, segments: Sequence[Described], decided: Mapping[str, Decided]
) -> StoredIndex:
    """Only now is it known which of the new images are no copies."""
    changes = [IndexChange(at.name, at.images, at.codes, at.settled, decided[at.name], at.size) for at in segments]
    return updated(engine, index, changes)
