"""Which of a dataset's files are no longer needed."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from pairloom.curation.core.blobs import NAME_LENGTH
from pairloom.curation.core.store import SCRATCH, Store
from pairloom.curation.core.uploads import INCOMPLETE
from pairloom.curation.dataset import forwarding, name_index, packs, pages
from pairloom.curation.dataset.manifest import Manifest, pages_of

RECORDS, IMAGES = "staging/records", "staging/images"
READINGS = "staging/readings"
# What models have said of images and texts, as FOLDER/MODEL/SEGMENT/...
CACHES = ("staging/embeddings", "staging/classified", "staging/detections", READINGS)
# What it would take the sources, the network or a model to make again, and what running jobs have in hand.
# Any other staged file is made from these.
PIXELS = (packs.FOLDER, forwarding.FOLDER, forwarding.REMAINDERS)
_COSTLY = (*PIXELS, packs.DOWNLOADS, packs.UNINDEXED, RECORDS, IMAGES, *CACHES, "staging/done/ingest", SCRATCH)
_PUBLISHED = ("shards", "tables", "reports", name_index.FOLDER, pages.FOLDER)
# The dataset's folder may have had a `shards/` or `reports/` of the user's before it was one.
_OUR_NAMES = re.compile(rf"/[0-9a-f]{{{NAME_LENGTH}}}\.(json|parquet|pack|bin|tar|html)$|^{SCRATCH}/|^{INCOMPLETE}/")


def own_files(store: Store, *folders: str) -> dict[str, int]:
    """With their sizes: the files under these folders that a job has written."""
    return {name: size for name, size in store.sizes(*folders).items() if _OUR_NAMES.search(name)}


def unpublished(store: Store, manifests: Sequence[Manifest]) -> dict[str, int]:
    """With their sizes: shards, tables and reports of none of these versions, and staged work that is soon redone."""
    blobs = [blob for manifest in manifests for part in manifest.parts for blob in part.blobs]
    blobs += [blob for manifest in manifests for blob in (manifest.report, manifest.report_page)]
    needed, costly = {blob.path for blob in blobs}, tuple(f"{folder}/" for folder in _COSTLY)
    searched = needed.union(*(manifest.matches for manifest in manifests))
    for tier in name_index.read_tiers(store):
        needed.update(tier.files if any(path in searched for path, _ in tier.tables) else ())
    needed.update(path for manifest in manifests for path in pages_of(store, manifest.version))
    files = own_files(store, *_PUBLISHED, "staging", INCOMPLETE)
    return {name: size for name, size in files.items() if name not in needed and not name.startswith(costly)}


def unused_staging(store: Store, manifests: Sequence[Manifest], *, everything: bool) -> dict[str, int]:
    """With their sizes: the costly files that serve none of these versions. Downloads and remainders are kept."""
    needed = {path for manifest in manifests for path in _strings([manifest.matches, manifest.dedup])}
    files = {name: size for name, size in own_files(store, "dedup", SCRATCH).items() if name not in needed}
    if everything:
        # The ledger cannot stand in for evaluation sources, which are small.
        records = {table for source in manifests[-1].excluded for split in source.splits for table in split.tables}
        records &= own_files(store, RECORDS).keys()
        staged = {name: size for name, size in own_files(store, "staging").items() if not name.startswith(PIXELS)}
        files |= {name: size for name, size in staged.items() if name not in records}
        return files | unnamed_packs(store, _packs_in(store, records))
    sources = [source for manifest in manifests for source in (*manifest.sources, *manifest.excluded)]
    needed |= {table for source in sources for split in source.splits for table in split.tables}
    tables = own_files(store, RECORDS, IMAGES)
    files |= {name: size for name, size in tables.items() if name not in needed}
    segments = {segment for manifest in manifests for part in manifest.parts for segment in part.segments}
    for name, size in own_files(store, *CACHES).items():
        if (segment := cached_segment(name)) and segment not in segments:
            files[name] = size
    addressing = [*(needed & tables.keys()), *own_files(store, packs.DOWNLOADS)]
    return files | unnamed_packs(store, _packs_in(store, addressing))


def _packs_in(store: Store, tables: Iterable[str]) -> set[str]:
    columns = (store.read_table(name, ["pack"])["pack"] for name in tables)
    return {pack for column in columns for pack in column.drop_null().unique().to_pylist()}


def unnamed_packs(store: Store, named: Iterable[str]) -> dict[str, int]:
    """Whole ones, and the forwarding tables of retired ones."""
    files, named = own_files(store, packs.FOLDER, forwarding.FOLDER), set(named)
    return {name: size for name, size in files.items() if PurePosixPath(name).stem not in named}


def stored_packs(store: Store) -> list[str]:
    """Whole or retired."""
    return sorted({PurePosixPath(name).stem for name in own_files(store, packs.FOLDER, forwarding.FOLDER)})


def retired_packs(store: Store) -> list[str]:
    return [PurePosixPath(name).stem for name in own_files(store, forwarding.FOLDER)]


def unnamed_remainders(store: Store, named: Iterable[str]) -> dict[str, int]:
    named = set(named)
    return {name: size for name, size in own_files(store, forwarding.REMAINDERS).items() if name not in named}


def remove(store: Store, names: Iterable[str]) -> None:
    """Packs go last, so that no table is left that leads to a missing one if this is cut short."""
    names = list(names)
    for is_pack in (False, True):
        store.remove_files([name for name in names if name.startswith(PIXELS) is is_pack])


def cached_segment(name: str) -> str | None:
    """None for the caches of prompts and categories."""
    match = re.match(rf"staging/[^/]+/[^/]+/([0-9a-f]{{{NAME_LENGTH}}})/", name)
    return match[1] if match else None


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)
