"""Compares distinct images with each other and with evaluation sources."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pairloom.curation.core.blobs import digest
from pairloom.curation.dataset.manifest import Manifest
from pairloom.curation.dedup.descriptor import DESCRIPTOR
from pairloom.curation.dedup.index import Layout
from pairloom.curation.dedup.reviews import read_reviews
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.near_duplicates.describe import describe_images, stored_codes
from pairloom.pipelines.stages.near_duplicates.resolve import resolve_groups
from pairloom.pipelines.stages.near_duplicates.review import SegmentMatches, final_matches
from pairloom.pipelines.stages.near_duplicates.search import Decided, find_links, index_images
from pairloom.pipelines.stages.segments import Segment


def find_matches(
    engine: Engine,
    job: JobContext,
    find_images: Callable[[], Sequence[Segment]],
    evaluation: Mapping[str, Sequence[Segment]],
    previous: Manifest | None,
) -> tuple[list[str], dict[str, Any]]:
    """The version's MATCHES tables, and what the next version needs in order to look only at its new images."""
    settings, reviews = job.settings.dedup, read_reviews(job.store)
    rules = digest(DESCRIPTOR, settings)
    earlier = previous.dedup if previous else {}
    codes = stored_codes(previous)
    if not (settings.near or evaluation or reviews):
        return [], {"descriptor": DESCRIPTOR, "rules": rules, "images": {}, "codes": codes, "decided": {}}
    images = find_images()
    by_segment = {segment.name: SegmentMatches(segment.name, segment.table, []) for segment in images}

    described = describe_images(engine, job, images, evaluation, codes) if settings.near or evaluation else []
    for segment in described:
        by_segment[segment.name].matches.append(segment.overlaps)
    if settings.near:
        # Under other settings every image is decided again, from its stored code.
        decided = earlier["decided"] if earlier.get("rules") == rules else {}
        layout = Layout.for_size(sum(segment.images for segment in images), settings.scan)
        indexed = index_images(engine, job, described, {name: Decided(*at) for name, at in decided.items()}, layout)
        found = resolve_groups(engine, job, find_links(engine, job, indexed, layout))
        for name, table in [*((segment.name, segment.carried) for segment in indexed), *found.items()]:
            by_segment[name].matches.append(table)

    matches = final_matches(engine, job, list(by_segment.values()), reviews)
    return matches, {
        "descriptor": DESCRIPTOR,
        "rules": rules,
        "images": {segment.name: segment.table for segment in images},
        "codes": {name: codes[name] for name in by_segment if name in codes}
        | {segment.name: segment.codes for segment in described},
        "decided": {
            segment.name: [segment.compared, table] for segment, table in zip(described, matches, strict=False)
        },
    }
