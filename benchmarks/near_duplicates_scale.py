"""The near-duplicate index at a million descriptors and more, and the cost of adding 1% to a dataset.

python -m benchmarks.near_duplicates_scale DATA WORK {search,ceiling,plan,incremental}... [--sizes N...]
"""

import argparse
import shutil
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from faiss import knn_hamming

from benchmarks.drawn_photos import drawn_photo
from benchmarks.image_edits import EDITS
from benchmarks.near_duplicates import as_jpeg, curate, edited, flickr_photos, held_out_photos
from benchmarks.near_duplicates_codes import add_segments, key_of, stored_segment
from benchmarks.timing import measure
from pairloom.curation.core.store import Store
from pairloom.curation.dedup.cells import Layout, fit_axes, visits_of
from pairloom.curation.dedup.descriptor import CODE_BITS, describe
from pairloom.curation.dedup.index import RADIUS, hamming
from pairloom.curation.dedup.partitions import IN_CELLS
from pairloom.curation.dedup.picture import Picture
from pairloom.curation.dedup.plan import IMAGES_PER_SEGMENT, plan_search
from pairloom.curation.dedup.runs import FOLDER, StoredIndex
from pairloom.curation.images.prepare import prepare
from pairloom.curation.settings import CurateSettings
from pairloom.curation.takedown.removals import Takedowns
from pairloom.pipelines.engine.engine import Engine, Runner
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.near_duplicates.findings import Described

SETTINGS = CurateSettings()
PLANTED = 200 * len(EDITS)
ADDED = 12 * len(EDITS)
INCREMENTAL_IMAGES = 30_000


def code_of(file: bytes) -> np.ndarray:
    return np.frombuffer(describe(Picture(prepare(file, SETTINGS.image).jpeg))[0], np.uint8)


def edited_codes(file: Path, photos: Iterable[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Of real photos, and of an edited copy of each; the edits take turns."""
    if not file.exists():
        photos = list(islice(photos, PLANTED))
        copies = (edited(photo, list(EDITS)[n % len(EDITS)], str(n)) for n, photo in enumerate(photos))
        np.save(file, [list(map(code_of, photos)), list(map(code_of, copies))])
    originals, copies = np.load(file)
    return originals, copies


def planted_codes(data: Path, work: Path) -> tuple[np.ndarray, np.ndarray]:
    return edited_codes(work / "planted.npy", held_out_photos(data).values())


def imitations(real: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """Random codes whose bits lean and correlate as those of real photos do. Uniform ones would be too easy."""
    random, signs = np.random.default_rng(0), 2 * np.unpackbits(real, axis=1).astype(np.float32) - 1
    mean = signs.mean(axis=0)
    axes = np.linalg.eigh(np.cov(signs.T))[1][:, -128:].T.astype(np.float32)
    loadings = (signs - mean) @ axes.T
    for start in range(0, count, IMAGES_PER_SEGMENT):
        rows = min(IMAGES_PER_SEGMENT, count - start)
        # A real photo's loadings with random signs keep the heavy tails without copying the photo.
        shared = (
            loadings[random.integers(len(real), size=rows)] * random.choice(np.float32([-1, 1]), (rows, 128))
        ) @ axes
        yield np.packbits(mean + shared > 2 * random.random((rows, CODE_BITS), np.float32) - 1, axis=1)


def chance_pairs(codes: np.ndarray) -> float:
    return float(np.mean([(hamming(np.delete(codes, n, 0), codes[[n]]) <= RADIUS).mean() for n in range(500)]))


def write_codes(store: Store, originals: np.ndarray, copies: np.ndarray, size: int) -> None:
    """Row n is an original and row PLANTED + n its copy. The first copies come again later, as rows from `size` on."""
    codes = np.concatenate([originals, copies, *imitations(originals, size - 2 * PLANTED)])
    print(f"pairs within the radius: {chance_pairs(originals):.5f} real, {chance_pairs(codes[-4000:]):.5f} imitated")
    pieces = np.array_split(np.random.default_rng(1).permutation(size), size // IMAGES_PER_SEGMENT)
    store.write_json("first.json", [stored_segment(store, rows.tolist(), codes[rows]) for rows in pieces])
    store.write_json("later.json", [stored_segment(store, range(size, size + ADDED), copies[:ADDED])])


def search_stored(folder: str, size: int, later: bool) -> None:
    store = Store(folder)
    first, added = (list(map(Described.from_json, store.read_json(f"{name}.json"))) for name in ("first", "later"))
    old, new, copies = (first, added, range(size, size + ADDED)) if later else ([], first, range(PLANTED, 2 * PLANTED))
    index = StoredIndex.from_record(store.read_json("found.json")["index"]) if later else None
    with Engine(store, Runner(), preload=__name__) as engine:
        job, wanted = JobContext(store, SETTINGS, Takedowns(store)), set(map(key_of, [*range(PLANTED), *copies]))
        pairs, index = add_segments(engine, job, old, new, index, wanted)
    found = [frozenset(map(key_of, pair)) in pairs for pair in enumerate(copies)]
    store.write_json("found.json", {"found": found, "seconds": engine.seconds, "index": index and index.model_dump()})


def by_edit(found: np.ndarray) -> str:
    shares = ", ".join(f"{edit} {found[n :: len(EDITS)].mean():.2f}" for n, edit in enumerate(EDITS))
    return f"{found.mean():.3f} of {len(found):,} planted pairs ({shares})"


def search(data: Path, work: Path, size: int) -> None:
    """The job's own search and the storing of its index, and then the same for a few more images."""
    if not (store := Store(work / f"codes-{size}")).exists("later.json"):
        write_codes(store, *planted_codes(data, work), size)
    store.remove(FOLDER)
    for title, later in ((f"{size:,} descriptors", False), (f"{ADDED} more", True)):
        program = f"from {__spec__.name} import search_stored; search_stored({store.url()!r}, {size}, {later})"
        cost, result = measure([sys.executable, "-c", program], work / "search.log"), store.read_json("found.json")
        print(f"{title}: {cost}; index of {sum(store.sizes(FOLDER).values()) / 1e9:.2f} GB; {result['seconds']}")
        print(f"  found {by_edit(np.array(result['found']))}", flush=True)


def cell_numbers(layout: Layout, axes: str, codes: np.ndarray, mask: str) -> np.ndarray:
    """A row for each code."""
    visits = visits_of(layout, axes, codes)
    row, cell = np.nonzero(np.unpackbits(getattr(visits, mask), axis=1))
    return (visits.partition[row] * layout.cells + cell).reshape(len(codes), -1)


def ceiling(data: Path, work: Path) -> None:
    """How often a copy probes a cell of its original. Each set of photos is placed on axes fitted to the other."""
    sets = {
        "the photos that the cells were tuned on": planted_codes(data, work),
        "other photos": edited_codes(work / "other.npy", flickr_photos(data, slice(3)).values()),
    }
    for (title, (originals, copies)), (fitted, _) in zip(sets.items(), reversed(sets.values()), strict=True):
        print(title)
        for images in (10**6, 5 * 10**6, 10**8, 10**9):
            layout, axes = Layout.for_size(images, SETTINGS.dedup.scan), fit_axes(fitted)
            members = cell_numbers(layout, axes, originals, "memberships")
            probes = cell_numbers(layout, axes, copies, "probes")
            shared = (members[:, :, None] == probes[:, None]).sum(axis=(1, 2))
            others = np.bincount(members.ravel(), minlength=layout.partitions * layout.cells)[probes].sum(1) - shared
            print(f"  {images:,} images, {layout}: {others.mean() / (len(copies) - 1) * images:,.0f} comparisons each")
            print(f"    {by_edit(shared > 0)}")
        distances, rows = knn_hamming(IN_CELLS.of(copies), IN_CELLS.of(originals), 8)
        chance = np.sort(distances[rows != np.arange(len(rows))[:, None]])[round(len(rows) ** 2 / 10**6)]
        nearer = hamming(IN_CELLS.of(copies), IN_CELLS.of(originals)) < chance
        print(f"  nearer than all but one in a million unrelated pairs: {by_edit(nearer)}")


def plan() -> None:
    for images in (10**6, 10**7, 10**8, 10**9):
        for new in (images, images // 100, 200):
            print(f"{images:,} images, {new:,} new, 64 workers: {plan_search(images, new, 64)}")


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
    parser.add_argument("parts", nargs="+", choices=["search", "ceiling", "plan", "incremental"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[10**6], help="how many descriptors to search")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for size in arguments.sizes if "search" in arguments.parts else []:
        search(arguments.data, arguments.work, size)
    if "ceiling" in arguments.parts:
        ceiling(arguments.data, arguments.work)
    if "plan" in arguments.parts:
        plan()
    if "incremental" in arguments.parts:
        incremental(arguments.data, arguments.work)
