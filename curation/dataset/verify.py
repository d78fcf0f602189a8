"""Checks that a version is whole, and that its files agree with each other."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pyarrow.compute as pc

from pairloom.curation.core.blobs import Blob
from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.progress import progress_bar
from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import vector_matrix
from pairloom.curation.dataset.manifest import Part
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.dataset.shard_checks import holds_images, stale_texts

_THREADS = 4


def problems(dataset: Dataset) -> list[str]:
    """What is wrong with the version; empty if nothing is."""
    store, manifest = dataset.store, dataset.manifest
    found = [problem for blob in (manifest.report, manifest.report_page) for problem in _damage(store, blob)]
    found += [f"{store.url(path)} is missing" for path in manifest.matches if not store.exists(path)]
    with ThreadPoolExecutor(_THREADS) as pool, progress_bar("Verifying", len(manifest.parts), "shards") as bar:
        for in_part in pool.map(lambda part: _problems_in(store, part), manifest.parts):
            found += in_part
            bar.update()
    read = sum(source.pair_count for source in manifest.sources)
    recorded = sum(part.pair_count for part in manifest.parts)
    if read != recorded:
        found.append(f"the sources held {read:,} pairs but the ledger has {recorded:,} rows")
    return found


def _problems_in(store: Store, part: Part) -> list[str]:
    return [problem for blob in part.blobs for problem in _damage(store, blob)] or list(_disagreements(store, part))


def _damage(store: Store, blob: Blob) -> Iterator[str]:
    try:
        store.check(blob)
    except PairloomError as error:
        yield str(error)


def _disagreements(store: Store, part: Part) -> Iterator[str]:
    ledger = store.read_table(part.ledger.path, ["sample"])
    if len(ledger) != part.pair_count:
        yield f"{part.ledger.path} has {len(ledger):,} rows, not {part.pair_count:,}"
    samples = store.read_table(part.samples.path, ["sample", "offset", "length", "texts"]) if part.samples else None
    keys = samples["sample"].to_pylist() if samples else []
    if len(keys) != part.sample_count or set(keys) != set(pc.drop_null(ledger["sample"]).to_pylist()):
        yield f"{part.ledger.path} and its samples table name different samples"
    if part.embeddings and store.read_table(part.embeddings.path, ["sample"])["sample"].to_pylist() != keys:
        yield f"{part.embeddings.path} and its samples table name different samples"
    if part.regions:
        regions = store.read_table(part.regions.path)
        if not set(regions["sample"].to_pylist()) <= set(keys):
            yield f"{part.regions.path} names samples that its samples table lacks"
        x0, y0, x1, y1 = vector_matrix(regions["box"]).T
        if not ((x0 >= 0) & (x0 < x1) & (x1 <= 1) & (y0 >= 0) & (y0 < y1) & (y1 <= 1)).all():
            yield f"{part.regions.path} holds a box that is empty or leaves its image"
    if part.shard and not (samples and holds_images(store, part.shard.path, samples)):
        yield f"{part.shard.path} does not hold the images that its samples table lists"
    elif part.shard and (stale := stale_texts(store, part.shard.path, samples)):
        yield (
            f"{part.shard.path} holds texts that this version has dropped, in {stale:,} of its samples; "
            "`pairloom compact` publishes a version without them"
        )
