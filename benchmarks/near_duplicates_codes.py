"""Segments that have descriptors but no pixels, and the job's own search over them."""

import hashlib
from collections.abc import Collection, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from pairloom.curation.core.store import Store
from pairloom.curation.dataset.schemas import IMAGES
from pairloom.curation.dedup.entries import CODES, binary_column, shortlists
from pairloom.curation.dedup.index import EXHAUSTIVE
from pairloom.curation.dedup.matches import matches_table
from pairloom.curation.dedup.runs import StoredIndex
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.near_duplicates.describe import Decided, Described, EarlierSegment
from pairloom.pipelines.stages.near_duplicates.matches import search_segments, with_survivors


def key_of(row: int) -> str:
    return hashlib.sha256(str(row).encode()).hexdigest()[:24]


def stored_segment(store: Store, rows: Sequence[int], codes: np.ndarray) -> Described:
    """`codes` has a row for each of `rows`, which number the images."""
    keys, name, count = list(map(key_of, rows)), key_of(-1 - rows[0]), len(rows)
    facts = {"home": name, "published": False, "width": 400, "height": 300, "pack": name, "length": 30_000}
    columns = {column: pa.repeat(value, count) for column, value in facts.items()}
    tables = (
        pa.table(columns | {"key": keys, "offset": 30_000 * np.arange(count)}, IMAGES),
        pa.table([keys, np.ones(count), binary_column(codes)], schema=CODES),
        pa.table({"key": keys}),
    )
    images, stored_codes, compared = (store.put_table("tables", table).path for table in tables)
    return Described(name, images, count, stored_codes, compared, undecided=count)


def candidates_of(store: Store, wanted: Collection[str], segment: Described, candidates: pa.Table) -> list[list[str]]:
    """Takes the place of verification."""
    to_verify = shortlists(segment.entries(store, EXHAUSTIVE), candidates)
    return [[image.key, other.key] for image, others in to_verify.items() if image.key in wanted for other in others]


def add_segments(
    engine: Engine,
    job: JobContext,
    old: Sequence[Described],
    new: Sequence[Described],
    index: StoredIndex | None,
    wanted: Collection[str],
) -> tuple[set[frozenset[str]], StoredIndex | None]:
    """The pairs that would be verified for the wanted keys, and the index in which every image has survived."""
    no_matches = job.store.put_table("tables", matches_table([])).path
    decided = {at.name: Decided(at.compared, no_matches) for at in (*old, *new)}
    earlier = {at.name: EarlierSegment(at.images, at.codes, decided[at.name]) for at in old}
    segments = [*(at._replace(undecided=0, carried=no_matches, settled=decided[at.name]) for at in old), *new]
    found = search_segments(engine, job, segments, earlier, index, partial(candidates_of, job.store, wanted))
    pairs = {frozenset(pair) for segment in found.results for pair in segment}
    return pairs, found.stored and with_survivors(engine, found.stored, segments, decided)
