"""Describes each image once, and takes out the copies of evaluation images."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple, Self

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
from pairloom.curation.dedup.index import EXHAUSTIVE, LAST_RANK, Scan
from pairloom.curation.dedup.matches import evidence, match_row, matches_table
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.segments import Segment

# The staged entries of each evaluation source.
HeldOut = Mapping[str, tuple[str, ...]]


class Decided(NamedTuple):
    """What a version stores for one segment: the keys that were compared, and their MATCHES."""

    compared: str
    matches: str


class EarlierSegment(NamedTuple):
    """A segment in the previous version."""

    images: str | None
    """None if they were checked against other evaluation images."""
    codes: str
    decided: Decided


class Described(NamedTuple):
    """One segment's tables."""

    name: str
    images: str
    size: int
    codes: str
    compared: str
    """The keys of the images that stay, to be compared with one another."""
    undecided: int
    """How many of them are to be searched for."""
    overlaps: str | None = None
    """MATCHES rows for the images that do not stay."""
    carried: str | None = None
    """The previous version's matches that still hold."""
    settled: Decided | None = None
    """The previous version's decisions, without the images that have left."""
    has_lost: bool = False

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> Self:
        segment = cls(*fields)
        return segment._replace(settled=segment.settled and Decided(*segment.settled))

    def entries(self, store: Store, scan: Scan) -> pa.Table:
        """Of its images that are not known to be copies."""
        read = cache(store.read_table)
        keys = _unmerged(read(self.compared), read(self.carried)) if self.carried else read(self.compared)
        settled = _unmerged(*map(read, self.settled))["key"] if self.settled else None
        return entries_of(with_keys(read(self.images), keys["key"]), read(self.codes), scan, settled)


def survivors_of(store: Store, decided: Decided | None) -> pa.Table:
    return _unmerged(*map(store.read_table, decided)) if decided else CODES.empty_table().select(["key"])


def _unmerged(keys: pa.Table, matches: pa.Table) -> pa.Table:
    return without_keys(keys, matches["key"].filter(pc.equal(matches["verdict"], "merged")))


def describe_evaluation(engine: Engine, job: JobContext, evaluation: Mapping[str, Sequence[Segment]]) -> HeldOut:
    def entries(segments: Sequence[Segment]) -> tuple[str, ...]:
        step, total = partial(_evaluation_entries, job), sum(segment.images for segment in segments)
        return tuple(engine.run("Describing evaluation images", segments, step, total=total, unit="images"))

    return {location: entries(segments) for location, segments in evaluation.items() if segments}


def describe_images(
    engine: Engine,
    job: JobContext,
    segments: Sequence[Segment],
    held_out: HeldOut,
    codes: Mapping[str, str],
    earlier: Mapping[str, EarlierSegment],
) -> list[Described]:
    """`codes` has the tables of an earlier version, by segment, also when its decisions no longer hold."""
    tasks = [(segment, codes.get(segment.name), earlier.get(segment.name)) for segment in segments]
    step, total = partial(_describe_segment, job, held_out), sum(segment.images for segment in segments)
    return list(map(Described.from_json, engine.run("Describing images", tasks, step, total=total, unit="images")))


def _evaluation_entries(job: JobContext, segment: Segment) -> str:
    images = job.store.read_table(segment.table)
    codes = job.store.read_table(segment_codes(job, images, None))
    return job.stage_table("entries", entries_of(images, codes, EXHAUSTIVE))


def _describe_segment(
    job: JobContext, held_out: HeldOut, task: tuple[Segment, str | None, EarlierSegment | None]
) -> Described:
    store, (segment, earlier_codes, earlier) = job.store, task
    described = partial(Described, segment.name, segment.table, segment.images)
    if earlier and earlier.images == segment.table and store.exists(earlier.codes):
        advance(segment.images)
        decided = earlier.decided
        return described(earlier.codes, decided.compared, 0, carried=decided.matches, settled=decided)

    images = store.read_table(segment.table)
    codes = segment_codes(job, images, earlier_codes)
    dropped: dict[str, dict[str, Any]] = {}
    for location, entries in held_out.items():
        inputs = [DESCRIPTOR, job.settings.dedup, segment.name, _named(images), location, entries]
        found = job.table_once(
            "overlaps", inputs, partial(_overlaps, job, segment.name, images, codes, location, entries)
        )
        dropped = {row["key"]: row for row in store.read_table(found).to_pylist()} | dropped
    overlaps = matches_table(dropped.values())
    keys = without_keys(images.select(["key"]), overlaps["key"])
    compared = store.put_table("dedup/compared", keys).path
    fresh = described(codes, compared, len(keys), job.stage_table("overlaps", overlaps) if overlaps else None)
    return _with_decisions(job, fresh, keys, earlier.decided) if earlier else fresh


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
    return manifest.dedup["codes"] if manifest and manifest.dedup.get("descriptor") == DESCRIPTOR else {}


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
