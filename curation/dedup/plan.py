"""How a search is divided into tasks, and what it costs. The stage follows this plan, and a dry run prints it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from pairloom.curation.core.store import LOCAL_GAP
from pairloom.curation.dedup.cells import MEMBERSHIPS, PROBES, Layout, mean_visits
from pairloom.curation.dedup.descriptor import CODE_BYTES
from pairloom.curation.dedup.groups import PICTURES_IN_MEMORY
from pairloom.curation.dedup.index import RADII
from pairloom.curation.dedup.partitions import IN_CELLS, SCANNED_BYTES
from pairloom.curation.dedup.settings import DedupSettings

IMAGES_PER_SEGMENT = 8192
# Each exhaustive task loads every code, so it should have enough queries to be worth that.
QUERIES_PER_SHARE = 2**17
IMAGES_PER_BATCH = 2**16
QUERIES_PER_BUCKET = 2**15
IMAGES_PER_SEGMENT_BUCKET = 2**19

# Bytes for each row: in memory and in a shuffle, and then in Parquet.
_NAME = 28
_MEMBER_ROW, _CANDIDATE_ROW = 2 * _NAME + 8 + SCANNED_BYTES, 4 * _NAME + 24
_ENTRY_ROW = 3 * _NAME + 32 + CODE_BYTES + SCANNED_BYTES
_STORED_KEY, _STORED_IMAGE = 14, 24
_STORED_ENTRY, _STORED_MEMBER = _STORED_IMAGE + 2 * _STORED_KEY + CODE_BYTES, 2 * _STORED_KEY + SCANNED_BYTES
# A task holds its input about three times over: as it arrived, as one table, and as what it makes of it.
_COPIES = 3
# Reading a row of the index takes about as long as this many comparisons.
_COMPARISONS_PER_READ = 200
# On an x86 core with AVX2: comparing two codes, and making or routing one row.
_COMPARISON_SECONDS, _ROW_SECONDS = 2.5e-9, 3e-6
# An image has up to two chance neighbours that are near enough to verify. The curve is fitted to 3,400 photos.
_CHANCE_CANDIDATES, _IMAGES_FOR_HALF, _CHANCE_POWER = 2, 27_000, 0.7


@dataclass(frozen=True, kw_only=True)
class SearchPlan:
    """The counts cover the search and the upkeep of the index, but not the reading of pixels.

    They suppose one code for each image, cells of equal size, and one run in each partition of an earlier index.
    """

    layout: Layout | None
    """None if every image is compared with all others."""
    in_cells: bool = False
    """Otherwise a dataset with an index has so few new images that they are compared with all that its lists hold."""
    batch_images: int
    """A task of the first step takes segments until it has this many images to search for."""
    query_buckets: int = 1
    tasks: int
    files_opened: int
    bytes_read: int
    bytes_shuffled: int = 0
    """Of codes, before compression."""
    max_candidate_bytes: int
    """Candidates are shuffled too. How many there are depends on how alike the images are."""
    files_written: int
    bytes_written: int = 0
    seconds: float
    """Of all cores together."""
    task_bytes: int
    """The memory that the largest task needs for its rows."""
    block_rows: int
    """The codes that one task sends to one other."""


def plan_search(
    images: int,
    new_images: int,
    workers: int,
    *,
    scan: int = DedupSettings().scan,
    images_per_segment: float = IMAGES_PER_SEGMENT,
    layout: Layout | None = None,
) -> SearchPlan:
    """`images` includes the new ones. An earlier `layout` is kept for as long as it suits."""
    segments, new_segments = (math.ceil(count / images_per_segment) for count in (images, new_images))
    old, buckets = images - new_images, segment_buckets(images)
    if images <= scan:
        shares = max(workers, new_images // QUERIES_PER_SHARE // workers * workers)
        batch, shares = max(1, math.ceil(new_images / shares)), min(shares, new_segments)
        return SearchPlan(
            layout=None,
            batch_images=batch,
            tasks=shares + new_segments,
            files_opened=shares * (4 * segments - new_segments) + 3 * new_segments,
            bytes_read=(shares * images + new_images) * _STORED_ENTRY,
            max_candidate_bytes=new_images * len(RADII) * _CANDIDATE_ROW,
            files_written=2 * new_segments,
            seconds=new_images * (images - new_images / 2) * _COMPARISON_SECONDS + shares * images * _ROW_SECONDS,
            task_bytes=_COPIES * images * _ENTRY_ROW,
            block_rows=0,
        )

    layout = layout if layout and layout.suits(images) else Layout.for_size(images, scan)
    (visits, memberships), mask = mean_visits(layout), math.ceil(layout.cells / 8)
    batch = min(max(1, math.ceil(new_images / workers)), IMAGES_PER_BATCH)
    batches, query_buckets = (
        min(math.ceil(new_images / batch), new_segments),
        math.ceil(new_images / QUERIES_PER_BUCKET),
    )
    visited, changed = (_hit(layout.partitions, new_images * count) for count in (visits, memberships))
    cells = layout.partitions * layout.cells
    stored_rows = old * MEMBERSHIPS * _hit(cells, new_images * PROBES) / cells
    # The tables of the segments that hold candidates say where their pixels are.
    looked_up = _hit(segments, new_images * len(RADII))
    addresses = min(images, looked_up * images_per_segment) * _STORED_IMAGE
    compared = images * PROBES * MEMBERSHIPS / cells
    if not new_images or new_images * (images - compared) <= (stored_rows - old) * _COMPARISONS_PER_READ:
        lists, changed = layout.lists, _hit(layout.lists, new_segments)
        return SearchPlan(
            layout=layout,
            batch_images=batch,
            tasks=2 * batches + lists + 1 + min(buckets, looked_up) + new_segments + changed,
            files_opened=10 * new_segments + looked_up + _hit(lists, segments - new_segments),
            bytes_read=round(3 * new_images * _STORED_ENTRY + old * _STORED_MEMBER + addresses),
            bytes_shuffled=new_images * (lists + 1) * _MEMBER_ROW,
            max_candidate_bytes=new_images * (lists + 2) * len(RADII) * _CANDIDATE_ROW,
            files_written=2 * new_segments + changed,
            bytes_written=new_images * _STORED_MEMBER,
            seconds=(new_images * images + old * _COMPARISONS_PER_READ) * _COMPARISON_SECONDS,
            task_bytes=_COPIES * images // lists * _MEMBER_ROW,
            block_rows=new_images // max(1, batches),
        )

    listed = _hit(layout.lists, new_segments)
    task_rows = (
        (new_images * visits + old * MEMBERSHIPS) / layout.partitions * (_MEMBER_ROW + 2 * mask),
        min(new_images, QUERIES_PER_BUCKET) * visits * IN_CELLS.shortlist * _CANDIDATE_ROW,
        new_images / buckets * len(RADII) * _CANDIDATE_ROW,
    )
    return SearchPlan(
        layout=layout,
        batch_images=batch,
        query_buckets=query_buckets,
        in_cells=True,
        tasks=2 * batches + visited + query_buckets + min(buckets, looked_up) + new_segments + changed + listed,
        # Routing, verifying and storing each read a segment's images, keys and codes; the last also its matches.
        files_opened=10 * new_segments + looked_up + (visited if old else 0),
        bytes_read=round(3 * new_images * _STORED_ENTRY + stored_rows * _STORED_MEMBER + addresses),
        bytes_shuffled=round(
            new_images * (visits * (_MEMBER_ROW + 2 * mask) + (memberships + 1) * (_MEMBER_ROW + mask))
        ),
        max_candidate_bytes=round(new_images * (visits * IN_CELLS.shortlist + 2 * len(RADII)) * _CANDIDATE_ROW),
        bytes_written=new_images * (MEMBERSHIPS + 1) * _STORED_MEMBER,
        files_written=2 * new_segments + changed + listed,
        seconds=(new_images * compared * (1 - new_images / images / 2) + stored_rows * _COMPARISONS_PER_READ)
        * _COMPARISON_SECONDS
        + new_images * (visits + MEMBERSHIPS) * _ROW_SECONDS,
        # Routing makes its rows one block at a time.
        task_bytes=round(max(_COPIES * max(task_rows), 2 * batch * visits * (_MEMBER_ROW + 2 * mask))),
        block_rows=round(new_images * visits / max(1, batches * visited)),
    )


class VerificationPlan(NamedTuple):
    pairs: float
    share_of_most: float
    """Of the candidates that there could be."""
    files_opened: float
    bytes_read: float


def plan_verification(
    images: int, images_per_segment: int, image_bytes: float, tried: int, pairs: int
) -> VerificationPlan:
    """For a first job, of which a trial with `tried` images has verified so many `pairs`."""
    candidates = pairs / tried
    if candidates < _CHANCE_CANDIDATES:
        # The curve goes through the trial's figure, if that is above the photos'.
        odds = candidates / (_CHANCE_CANDIDATES - candidates) * (images / tried) ** _CHANCE_POWER
        odds = max(odds, (images / _IMAGES_FOR_HALF) ** _CHANCE_POWER)
        candidates = _CHANCE_CANDIDATES * odds / (1 + odds)
    asking = images_per_segment * -math.expm1(-candidates)
    if not (asking and image_bytes):
        return VerificationPlan(0, 0, 0, 0)
    segments, batches = math.ceil(images / images_per_segment), math.ceil(asking / PICTURES_IN_MEMORY)
    wanted = _hit(images, images_per_segment * candidates / batches)
    packs = _hit(segments, wanted)
    # Images that lie close together are read in one go, with those between them.
    gap = LOCAL_GAP // image_bytes
    ranges = 1 + packs + (wanted - packs) * math.exp(-wanted * (1 + gap) / images)
    between = min(images - wanted, max(0, wanted - ranges) * gap / 2)
    read = segments * (asking + batches * (wanted + between)) * image_bytes
    # A task also reads two ranges to find its segment's tables, and then the links that it has stored.
    return VerificationPlan(images * candidates, candidates / len(RADII), segments * (batches * ranges + 3), read)


def segment_buckets(images: int) -> int:
    return max(1, math.ceil(images / IMAGES_PER_SEGMENT_BUCKET))


def _hit(places: int, throws: float) -> int:
    """How many places are hit at least once."""
    return round(-places * math.expm1(-throws / places))
