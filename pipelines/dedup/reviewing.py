"""Joins each home's matches into one table, with the reviews applied."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow.compute as pc

from pairloom.curation.dedup.matches import matches_table
from pairloom.curation.dedup.reviews import Overrides, Review, Sample
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.job import Job


class Draft(NamedTuple):
    """A home's IMAGES table and the pieces of its matches."""

    home: str
    images: str
    matches: list[str]


def final_matches(engine: Engine, job: Job, drafts: Sequence[Draft], reviews: Sequence[Review]) -> list[str]:
    overrides = None
    if reviews:
        survivors, samples = _look_up(engine, job, drafts, {key for review in reviews for key in review.pair})
        if missing := set(survivors.values()) - samples.keys():
            samples |= _look_up(engine, job, drafts, missing)[1]
        overrides = Overrides(reviews, samples, survivors)
    return engine.run("Recording matches", drafts, partial(_store, job, overrides), total=len(drafts), unit="tables")


def _look_up(
    engine: Engine, job: Job, drafts: Sequence[Draft], keys: set[str]
) -> tuple[dict[str, str], dict[str, Sample]]:
    found = engine.run("Applying reviews", drafts, partial(_find, job, keys), total=len(drafts), unit="tables")
    pairs = [(Sample(*sample), survivor) for home in found for sample, survivor in home]
    return {sample.key: survivor for sample, survivor in pairs}, {sample.key: sample for sample, _ in pairs}


def _find(job: Job, keys: set[str], draft: Draft) -> list[tuple[Sample, str]]:
    """Each of the images that is in this home and not dropped, with its survivor."""
    others = {match["key"]: match["other"] for match in _matches(job, draft) if match["verdict"] != "doubtful"}
    images = job.store.read_table(draft.images)
    advance(1)
    return [
        (Sample(not image["published"], -image["width"] * image["height"], image["key"], image["home"]), survivor)
        for image in images.filter(pc.field("key").isin(keys)).to_pylist()
        if (survivor := others.get(image["key"], image["key"]))
    ]


def _store(job: Job, overrides: Overrides | None, draft: Draft) -> str:
    rows = _matches(job, draft)
    if overrides:
        rows = overrides.apply(draft.home, rows)
    advance(1)
    return job.store.put_table("dedup/matches", matches_table(rows)).path


def _matches(job: Job, draft: Draft) -> list[dict[str, Any]]:
    return [row for path in draft.matches for row in job.store.read_table(path).to_pylist()]
