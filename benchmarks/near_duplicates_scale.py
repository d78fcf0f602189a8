"""The near-duplicate index at a million descriptors, and the cost of adding 1% to a dataset.

python -m benchmarks.near_duplicates_scale DATA WORK {million,probes,incremental}...
"""

import argparse
import hashlib
import json
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.drawn_photos import drawn_photo
from benchmarks.image_edits import EDITS
from benchmarks.ingest import measure
from benchmarks.near_duplicates import as_jpeg, curate, edited, flickr_photos, held_out_photos
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.schemas import IMAGES
from pairloom.curation.dedup.descriptor import CODE_BITS, describe
from pairloom.curation.dedup.entries import CODES, shortlists
from pairloom.curation.dedup.index import RADIUS, Layout, centres_of, hamming, scanned
from pairloom.curation.dedup.picture import Picture
from pairloom.curation.images.prepare import prepare
from pairloom.curation.settings import CurateSettings
from pairloom.pipelines.engine.engine import Engine, Runner
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.near_duplicates.describe import Described
from pairloom.pipelines.stages.near_duplicates.search import index_images, search

SETTINGS = CurateSettings()
MILLION, SEGMENT_SIZE = 1_000_000, 8192
PLANTED = 200 * len(EDITS)
INCREMENTAL_IMAGES = 30_000


def code_of(file: bytes) -> np.ndarray:
    return np.frombuffer(describe(Picture(prepare(file, SETTINGS.image).jpeg))[0], np.uint8)


def planted_codes(data: Path, work: Path) -> tuple[np.ndarray, np.ndarray]:
    """Real photos, and an edited copy of each; the edits take turns."""
    if not (file := work / "planted.npy").exists():
        photos = list(islice(held_out_photos(data).values(), PLANTED))
        copies = (edited(photo, list(EDITS)[n % len(EDITS)], str(n)) for n, photo in enumerate(photos))
        np.save(file, [list(map(code_of, photos)), list(map(code_of, copies))])
    originals, copies = np.load(file)
    return originals, copies


def imitations(real: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """Random codes whose bits lean and correlate as those of real photos do. Uniform ones would be too easy."""
    random, signs = np.random.default_rng(0), 2 * np.unpackbits(real, axis=1).astype(np.float32) - 1
    mean = signs.mean(axis=0)
    axes = np.linalg.eigh(np.cov(signs.T))[1][:, -128:].T.astype(np.float32)
    loadings = (signs - mean) @ axes.T
    for start in range(0, count, SEGMENT_SIZE):
        rows = min(SEGMENT_SIZE, count - start)
        # A real photo's loadings with random signs keep the heavy tails without copying the photo.
        shared = (
            loadings[random.integers(len(real), size=rows)] * random.choice(np.float32([-1, 1]), (rows, 128))
        ) @ axes
        yield np.packbits(mean + shared > 2 * random.random((rows, CODE_BITS), np.float32) - 1, axis=1)


def chance_pairs(codes: np.ndarray) -> float:
    return float(np.mean([(hamming(np.delete(codes, n, 0), codes[[n]]) <= RADIUS).mean() for n in range(500)]))


def key_of(row: int) -> str:
    return hashlib.sha256(str(row).encode()).hexdigest()[:24]


def write_million(data: Path, work: Path) -> None:
    originals, copies = planted_codes(data, work)
    codes = np.concatenate([originals, copies, *imitations(originals, MILLION - 2 * len(originals))])
    print(f"pairs within the radius: {chance_pairs(originals):.5f} real, {chance_pairs(codes[-4000:]):.5f} imitated")
    store, segments = Store(work / "million"), []
    for number, rows in enumerate(
        np.array_split(np.random.default_rng(1).permutation(MILLION), MILLION // SEGMENT_SIZE)
    ):
        keys, segment = list(map(key_of, rows)), key_of(-1 - number)
        facts = {"home": segment, "pack": segment, "published": False, "width": 400, "height": 300, "length": 30_000}
        tables = (
            pa.Table.from_pylist([facts | {"key": key, "offset": 30_000 * n} for n, key in enumerate(keys)], IMAGES),
            pa.table([keys, np.ones(len(keys)), [code.tobytes() for code in codes[rows]]], schema=CODES),
            pa.table({"key": keys}),
        )
        segments.append([segment, *(store.put_table("tables", table).path for table in tables), ""])
    store.write_json("homes.json", segments)


def planted_candidates(
    store: Store, entries: dict[str, str], planted: set[str], segment: str, tables: dict[str, pa.Table]
) -> list[tuple[str, str]]:
    """Takes the place of verification, since these descriptors have no pixels."""
    to_verify = shortlists(store.read_table(entries[segment]), tables["candidates"])
    return [(image.key, other.key) for image, others in to_verify.items() if image.key in planted for other in others]


def search_million(work: Path) -> None:
    """The job's own indexing and search stages."""
    store, count = Store(work / "million"), np.load(work / "planted.npy").shape[1]
    job, layout = JobContext(store, SETTINGS), Layout.for_size(MILLION, SETTINGS.dedup.scan)
    with Engine(store, Runner(), preload=__name__) as engine:
        indexed = index_images(
            engine, job, [Described(*segment) for segment in store.read_json("homes.json")], {}, layout
        )
        then = partial(
            planted_candidates,
            store,
            {segment.name: segment.entries for segment in indexed},
            set(map(key_of, range(2 * count))),
        )
        pairs = {frozenset(pair) for segment in search(engine, job, indexed, layout, then) for pair in segment}
    store.write_json("found.json", [frozenset((key_of(n), key_of(count + n))) in pairs for n in range(count)])


def by_edit(found: np.ndarray) -> str:
    shares = ", ".join(f"{edit} {found[n :: len(EDITS)].mean():.2f}" for n, edit in enumerate(EDITS))
    return f"{found.mean():.3f} of {len(found):,} planted pairs ({shares})"


def million(data: Path, work: Path) -> None:
    if not (work / "million/homes.json").exists():
        write_million(data, work)
    shutil.rmtree(work / "million/staging", ignore_errors=True)
    program = f"from {__spec__.name} import Path, search_million; search_million(Path({str(work)!r}))"
    cost = measure([sys.executable, "-c", program], work / "million.log")
    print(f"million: {cost}; found {by_edit(np.array(json.loads((work / 'million/found.json').read_text())))}")


def probes(data: Path, work: Path) -> None:
    """How often a copy visits its original's cell: the ceiling on recall when a small share of the index is scanned."""
    originals, copies = planted_codes(data, work)
    for images, scan in ((10**8, 6 * 10**5), (10**10, 10**7), (10**10, 10**8)):
        layout = Layout.for_size(images, scan)
        centres = centres_of(layout.cells)[layout.place(originals)[0]]
        print(f"{images:,} images, {layout}: {by_edit(hamming(scanned(copies), centres) <= layout.place(copies)[1])}")


def incremental(data: Path, work: Path) -> None:
    """Real photos, topped up with drawn ones. A fifth of the added images are copies of old ones."""
    base, added, out = work / "base.parquet", work / "added.parquet", work / "incremental"
    if not added.exists():
        old = list(flickr_photos(data, slice(None)).values())
        old += [as_jpeg(drawn_photo(seed)) for seed in range(INCREMENTAL_IMAGES - len(old))]
        new = [
            as_jpeg(drawn_photo(10**6 + n)) if n % 5 else edited(old[97 * n], list(EDITS)[n % len(EDITS)], "new")
            for n in range(INCREMENTAL_IMAGES // 100)
        ]
        for file, images in ((base, old), (added, new)):
            captions = [f"picture number {n} of the {file.stem} set" for n in range(len(images))]
            pq.write_table(pa.table({"image": images, "text": captions}), file, row_group_size=1024)
    shutil.rmtree(out, ignore_errors=True)
    full, update = curate(base, out), curate(added, out)
    print(f"{INCREMENTAL_IMAGES:,} images: {full}; 1% more: {update}; {update.wall / full.wall:.3f} of the wall time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="+", choices=["million", "probes", "incremental"])
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts:
        {"million": million, "probes": probes, "incremental": incremental}[part](arguments.data, arguments.work)
