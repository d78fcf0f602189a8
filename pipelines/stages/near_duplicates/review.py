"""Joins each segment's matches into one table, with the reviews applied."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow.compute as pc

from pairloom.curation.dedup.matches import matches_table
from pairloom.curation.dedup.reviews import Contender, Overrides, Review
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.stages.context import JobContext


class SegmentMatches(NamedTuple):
    """A segment's IMAGES table and the pieces of its matches."""

    segment: str
    images: str
    matches: list[str]


def final_matches(
    engine: Engine, job: JobContext, by_segment: Sequence[SegmentMatches], reviews: Sequence[Review]
) -> list[str]:
    overrides = None
    if reviews:
        survivors, samples = _look_up(engine, job, by_segment, {key for review in reviews for key in review.pair})
        if missing := set(survivors.values()) - samples.keys():
            samples |= _look_up(engine, job, by_segment, missing)[1]
        overrides = Overrides(reviews, samples, survivors)
    return engine.run(
        "Recording matches", by_segment, partial(_store, job, overrides), total=len(by_segment), unit="tables"
    )


def _look_up(
    engine: Engine, job: JobContext, by_segment: Sequence[SegmentMatches], keys: set[str]
) -> tuple[dict[str, str], dict[str, Contender]]:
    found = engine.run("Applying reviews", by_segment, partial(_find, job, keys), total=len(by_segment), unit="tables")
    pairs = [(Contender(*sample), survivor) for segment in found for sample, survivor in segment]
    return {sample.key: survivor for sample, survivor in pairs}, {sample.key: sample for sample, _ in pairs}


def _find(job: JobContext, keys: set[str], found: SegmentMatches) -> list[tuple[Contender, str]]:
    """Each of the images that is in this segment and not dropped, with its survivor."""
    others = {match["key"]: match["other"] for match in _matches(job, found) if match["verdict"] != "doubtful"}
    images = job.store.read_table(found.images)
    advance(1)
    return [
        (Contender(not image["published"], -image["width"] * image["height"], image["key"], image["home"]), survivor)
        for image in images.filter(pc.field("key").isin(keys)).to_pylist()
        if (survivor := others.get(image["key"], image["key"]))
    ]


def _store(job: JobContext, overrides: Overrides | None, found: SegmentMatches) -> str:
    rows = _matches(job, found)
    if overrides:
        rows = overrides.apply(found.segment, rows)
    advance(1)
    return job.store.put_table("dedup/matches", matches_table(rows)).path


def _matches(job: JobContext, found: SegmentMatches) -> list[dict[str, Any]]:
    return [row for path in found.matches for row in job.store.read_table(path).to_pylist()]
