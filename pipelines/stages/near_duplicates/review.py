"""Joins each segment's matches into one table, with the reviews applied."""

import math
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.store import Store
from pairloom.curation.dedup.matches import matches_table
from pairloom.curation.dedup.plan import IMAGES_PER_SEGMENT
from pairloom.curation.dedup.reviews import Contender, Overrides, Review
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.planned import PlannedStage
from pairloom.pipelines.engine.stage import Memo, Stage
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.stages.near_duplicates.findings import Findings, ReviewedImage


class SegmentMatches(NamedTuple):
    """A segment's IMAGES table, the pieces of its matches, and its matches in the previous version."""

    segment: str
    images: str
    pieces: list[str]
    before: str | None

    @classmethod
    def of(cls, found: Findings, name: str) -> "SegmentMatches":
        at, before = found.segments.get(name), found.previous.decided.get(name)
        pieces = filter(None, [at.overlaps, at.carried, found.found.get(name)] if at else [])
        return cls(name, at.images if at else "", list(pieces), before.matches if before else None)

    def rows(self, store: Store) -> list[dict[str, Any]]:
        return [row for path in self.pieces for row in store.read_table(path).to_pylist()]


def reviewing(store: Store, reviews: Sequence[Review], segments: int) -> list[PlannedStage[Findings]]:
    """Finds the reviewed images, and then their survivors."""
    stage = partial(Stage, "Applying reviews", total=segments, unit="tables")
    keys = {key for review in reviews for key in review.pair}
    return [
        PlannedStage(stage([partial(_find_reviewed, store, keys)]), partial(_may_be_reviewed, digest(reviews)), _add),
        PlannedStage(stage([partial(_find_survivors, store)]), _with_survivors, _add),
    ]


def reviewed_segments(found: Findings) -> list[str]:
    return sorted({image.contender.segment for image in found.reviewed.values()})


def _may_be_reviewed(reviews: str, found: Findings) -> list[SegmentMatches]:
    """Only a new review can name an image in any segment."""
    previous = found.previous
    known = (
        previous.images if found.earlier and (previous.reviews, previous.excluded) == (reviews, found.excluded) else {}
    )
    known = {name: known[name] for name in known.keys() - set(previous.reviewed)}
    return [SegmentMatches.of(found, name) for name, at in found.segments.items() if at.images != known.get(name)]


def _with_survivors(found: Findings) -> list[tuple[SegmentMatches, set[str]]]:
    wanted: dict[str, set[str]] = {}
    for image in found.reviewed.values():
        if image.survivor not in found.reviewed:
            wanted.setdefault(image.survivor_segment, set()).add(image.survivor)
    return [(SegmentMatches.of(found, name), keys) for name, keys in sorted(wanted.items())]


def _find_survivors(store: Store, task: tuple[SegmentMatches, set[str]]) -> list[ReviewedImage]:
    return _find_reviewed(store, task[1], task[0])


def _find_reviewed(store: Store, keys: Collection[str], at: SegmentMatches) -> list[ReviewedImage]:
    """Each of the images that is in this segment and not dropped."""
    others = {row["key"]: (row["other"], row["other_home"]) for row in at.rows(store) if row["verdict"] != "doubtful"}
    images = store.read_table(at.images).filter(pc.field("key").isin(keys)).to_pylist()
    advance(1)
    return [
        ReviewedImage(Contender(not row["published"], -row["width"] * row["height"], row["key"], row["home"]), *other)
        for row in images
        if (other := others.get(row["key"], (row["key"], row["home"])))[0]
    ]


def _add(found: Findings, results: list[list[ReviewedImage]]) -> None:
    found.reviewed |= {image.contender.key: image for images in results for image in images}


def recording(engine: Engine, reviews: Sequence[Review], images: int) -> PlannedStage[Findings]:
    memo = engine.memo()
    step, tables = partial(_store, engine.store, reviews, memo), math.ceil(images / IMAGES_PER_SEGMENT)
    stage = Stage("Recording matches", [step], total=tables, unit="tables", planned_tasks=tables)
    return PlannedStage(stage, partial(_to_record, reviews, memo), _record)


def _overrides(reviews: Sequence[Review], reviewed: Iterable[Sequence[Any]]) -> Overrides:
    pairs = [(Contender(*contender), survivor) for contender, survivor, _ in reviewed]
    return Overrides(reviews, {at.key: at for at, _ in pairs}, {at.key: survivor for at, survivor in pairs})


def _to_record(reviews: Sequence[Review], memo: Memo, found: Findings) -> list[SegmentMatches]:
    if reviews:
        memo.write(list(found.reviewed.values()))
    # The copies of a sample that joins another can be in any segment.
    reviewed = set(found.segments if _overrides(reviews, found.reviewed.values()).joins else reviewed_segments(found))
    every = [SegmentMatches.of(found, name) for name in sorted({*found.segments, *found.previous.decided})]
    found.matches = {at.segment: at.before or "" for at in every if at.images}
    return [at for at in every if at.pieces != [at.before] or at.segment in reviewed]


def _store(
    store: Store, reviews: Sequence[Review], memo: Memo, at: SegmentMatches
) -> tuple[str, str | None, list[str]]:
    """Also gives the segments that the change touches."""
    rows = _overrides(reviews, memo.read()).apply(at.segment, at.rows(store)) if reviews else at.rows(store)
    table = matches_table(rows)
    path = store.put_table("dedup/matches", table).path if at.images else None
    advance(1)
    if path == at.before:
        return at.segment, path, []
    before = _merges(store.read_table(at.before)) if at.before and store.exists(at.before) else set()
    return at.segment, path, sorted({at.segment, *(merge[0] for merge in _merges(table) ^ before)})


def _merges(matches: pa.Table) -> set[tuple[str, ...]]:
    merges = matches.filter(pc.field("verdict") == "merged").select(["other_home", "other", "key", "reason", "detail"])
    return set(zip(*merges.to_pydict().values(), strict=True))


def _record(found: Findings, results: list[Any]) -> None:
    found.matches |= {name: path for name, path, _ in results if path}
    found.touched = {name for *_, touched in results for name in touched}
