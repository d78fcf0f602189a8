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
from pairloom.pipelines.engine.planned import run_planned
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.near_duplicates.findings import Decided, DedupRecord, Described, Findings
from pairloom.pipelines.stages.near_duplicates.search import searching_all, searching_index
from pairloom.pipelines.stages.near_duplicates.stored_index import preparing_index, storing_index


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
    earlier = {at.name: Decided(at.compared, no_matches) for at in old}
    segments = [*(at._replace(undecided=0, carried=no_matches, settled=earlier[at.name]) for at in old), *new]
    found = Findings(
        previous=DedupRecord(),
        earlier=earlier,
        segments={at.name: at for at in segments},
        matches={at.name: no_matches for at in segments},
        index=index,
    )
    verify, images = partial(candidates_of, job.store, wanted), found.undecided
    stages = [searching_all(engine, job, verify, images)]
    if found.images > job.settings.dedup.scan:
        search = searching_index(engine, job, verify, images)
        stages = [preparing_index(engine, job, images), search, storing_index(engine, job, images)]
    found = run_planned(engine, found, stages)
    return {frozenset(pair) for segment in found.links for pair in segment}, found.index
