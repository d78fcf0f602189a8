"""Whether a job's cost follows its change: many small files, millions of rows, and a few images added to each.

python -m benchmarks.growth WORK {files,rows}... [--rows 5000 1000000 5000000] [--rows-per-image 1]

Every figure is for the whole command, start-up included. Images are 48 px, so that the rows' cost shows.
In the case `rows`, they come from one stand-in host on loopback, whose CPU time is not counted.
"""

import argparse
import shutil
import statistics
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import pairloom
from benchmarks import ingest_web as web
from benchmarks.timing import PAIRLOOM, Cost, measure

ADDED_IMAGES, REPEATS = 200, 3
FILES, ROWS_PER_FILE = 1000, 10
_NEW = 10**9
_THINGS = ["red boat", "wooden chair", "grey horse", "small garden", "stone bridge", "blue window", "paper lamp"]


def captions(numbers: np.ndarray) -> list[str]:
    return [f"A photo of a {_THINGS[number % len(_THINGS)]} in the sun, view {number}" for number in numbers.tolist()]


def write_images(path: Path, numbers: np.ndarray) -> Path:
    pq.write_table(pa.table({"image": list(map(web.tiny_image, numbers.tolist())), "text": captions(numbers)}), path)
    return path


def write_urls(path: Path, numbers: np.ndarray) -> Path:
    urls = [f"http://{web.HOSTS[0]}:{web.TINY_PORT}/{number}.jpg" for number in numbers.tolist()]
    pq.write_table(pa.table({"url": urls, "text": captions(numbers)}), path)
    return path


def curate(source: Path, out: Path, near: bool) -> Cost:
    settings = [f"--set=dedup.near={str(near).lower()}", "--set=fetch.allow_private=true"]
    return measure([PAIRLOOM, "curate", source, "--out", out, *settings], out.with_suffix(".log"))


def adding(sources: list[Path], out: Path, near: bool) -> float:
    """The median CPU seconds."""
    return statistics.median(curate(source, out, near).cpu for source in sources)


def new_numbers() -> np.ndarray:
    return _NEW + np.arange(REPEATS * ADDED_IMAGES).reshape(REPEATS, -1)


def files(work: Path, near: bool) -> None:
    numbers = np.arange(FILES * ROWS_PER_FILE)
    (work / "small").mkdir()
    for name, own in enumerate(numbers.reshape(FILES, -1)):
        write_images(work / f"small/{name:04}.parquet", own)
    more = [write_images(work / f"more-{name}.parquet", own) for name, own in enumerate(new_numbers())]
    costs = []
    for name, source in [("one", write_images(work / "one.parquet", numbers)), ("many", work / "small/*.parquet")]:
        cost = curate(source, out := work / name, near)
        stored = sum(path.is_file() for path in out.rglob("*"))
        costs.append((cost.cpu, added := adding(more, out, near)))
        print(f"{name}: {cost}, {stored:,} files stored; {ADDED_IMAGES} more images: {added:.1f} s CPU", flush=True)
    first, later = np.divide(costs[1], costs[0])
    print(f"{FILES:,} files cost {first:.2f} times one file, and adding afterwards {later:.2f} times")


def rows(work: Path, near: bool, sizes: list[int], rows_per_image: int) -> None:
    more = [write_urls(work / f"more-{name}.parquet", own) for name, own in enumerate(new_numbers())]
    with web.tiny_images():
        for size in sizes:
            cost = curate(
                write_urls(work / "urls.parquet", np.arange(size) // rows_per_image), out := work / "rows", near
            )
            dataset = pairloom.open_dataset(out)
            print(f"{size:,} rows, {len(dataset):,} samples in {len(dataset.shards):,} shards: {cost}", flush=True)
            print(f"  {ADDED_IMAGES} more images: {adding(more, out, near):.1f} s CPU", flush=True)
            shutil.rmtree(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder that does not exist yet")
    parser.add_argument("cases", nargs="+", choices=["files", "rows"])
    parser.add_argument("--rows", type=int, nargs="+", default=[5000, 1_000_000, 5_000_000])
    parser.add_argument("--rows-per-image", type=int, default=1)
    parser.add_argument("--near", action="store_true", help="look for near duplicates too")
    options = parser.parse_args()
    (work := options.work.resolve()).mkdir(parents=True)
    if "files" in options.cases:
        files(work, options.near)
    if "rows" in options.cases:
        rows(work, options.near, options.rows, options.rows_per_image)


if __name__ == "__main__":
    main()
