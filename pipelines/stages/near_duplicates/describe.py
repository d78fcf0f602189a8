"""Describes each image once, and takes out the copies of evaluation images."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset.manifest import Manifest
from pairloom.curation.dedup.descriptor import DESCRIPTOR
from pairloom.curation.dedup.entries import CODES, Index, codes_of, entries_of, judge_of, shortlists, without_keys
from pairloom.curation.dedup.groups import first_links
from pairloom.curation.dedup.index import EXHAUSTIVE, LAST_RANK
from pairloom.curation.dedup.matches import evidence, match_row, matches_table
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.segments import Segment


class Described(NamedTuple):
    """One segment's tables."""

    name: str
    images: str
    codes: str
    compared: str
    """The keys of the images that stay, to be compared with one another."""
    overlaps: str
    """MATCHES rows for the images that do not."""


def describe_images(
    engine: Engine,
    job: JobContext,
    segments: Sequence[Segment],
    evaluation: Mapping[str, Sequence[Segment]],
    codes: Mapping[str, str],
) -> list[Described]:
    """`codes` has the tables of an earlier version, by segment."""
    held_out = {
        location: tuple(
            _run(engine, "Describing evaluation images", partial(_evaluation_entries, job), its_segments, {})
        )
        for location, its_segments in evaluation.items()
        if its_segments
    }
    step = partial(_describe_segment, job, held_out)
    return [Described(*segment) for segment in _run(engine, "Describing images", step, segments, codes)]


def _run(engine: Engine, title: str, step: Any, segments: Sequence[Segment], codes: Mapping[str, str]) -> list[Any]:
    tasks = [(segment, codes.get(segment.name)) for segment in segments]
    return engine.run(title, tasks, step, total=sum(segment.images for segment in segments), unit="images")


def _evaluation_entries(job: JobContext, task: tuple[Segment, str | None]) -> str:
    images = job.store.read_table(task[0].table)
    codes = job.store.read_table(segment_codes(job, images, None))
    return job.stage_table("entries", entries_of(images, codes, EXHAUSTIVE))


def _describe_segment(
    job: JobContext, held_out: Mapping[str, tuple[str, ...]], task: tuple[Segment, str | None]
) -> Described:
    store, (segment, earlier_codes) = job.store, task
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
    compared = store.put_table("dedup/compared", without_keys(images.select(["key"]), overlaps["key"])).path
    return Described(segment.name, segment.table, codes, compared, job.stage_table("overlaps", overlaps))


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
