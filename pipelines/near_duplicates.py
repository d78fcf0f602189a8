"""Compares distinct images with each other and with evaluation sources."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pairloom.curation.dataset.manifest import Manifest
from pairloom.curation.dedup.descriptor import DESCRIPTOR
from pairloom.curation.dedup.index import Layout
from pairloom.curation.dedup.reviews import read_reviews
from pairloom.curation.storage import digest
from pairloom.pipelines.dedup.describing import describe_images, stored_codes
from pairloom.pipelines.dedup.resolving import resolve_groups
from pairloom.pipelines.dedup.reviewing import Draft, final_matches
from pairloom.pipelines.dedup.searching import Decided, find_links, index_images
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.job import Home, Job


def find_matches(
    engine: Engine,
    job: Job,
    find_images: Callable[[], Sequence[Home]],
    evaluation: Mapping[str, Sequence[Home]],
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
    drafts = {home.name: Draft(home.name, home.table, []) for home in images}

    described = describe_images(engine, job, images, evaluation, codes) if settings.near or evaluation else []
    for home in described:
        drafts[home.name].matches.append(home.overlaps)
    if settings.near:
        # Under other settings every image is decided again, from its stored code.
        decided = earlier["decided"] if earlier.get("rules") == rules else {}
        layout = Layout.for_size(sum(home.images for home in images), settings.scan)
        indexed = index_images(engine, job, described, {name: Decided(*at) for name, at in decided.items()}, layout)
        found = resolve_groups(engine, job, find_links(engine, job, indexed, layout))
        for name, table in [*((home.name, home.carried) for home in indexed), *found.items()]:
            drafts[name].matches.append(table)

    matches = final_matches(engine, job, list(drafts.values()), reviews)
    return matches, {
        "descriptor": DESCRIPTOR,
        "rules": rules,
        "images": {home.name: home.table for home in images},
        "codes": {name: codes[name] for name in drafts if name in codes}
        | {home.name: home.codes for home in described},
        "decided": {home.name: [home.compared, table] for home, table in zip(described, matches, strict=False)},
    }
