"""The first pass over a dataset at 224 px: `pairloom.batches` beside webdataset in a DataLoader, on the same cores.

python -m benchmarks.stream.rate WORK PHOTO_FOLDER...
"""

import argparse
import io
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import simplejpeg
import torch
import webdataset
from PIL import Image

import pairloom
from benchmarks.distant_store import distant_store
from benchmarks.timing import CORES, timed
from pairloom import batches, open_dataset

BATCH, SIDE, LATENCY_SECONDS = 256, 224, 0.03


def by_torch(rgb: np.ndarray) -> torch.Tensor:
    image = torch.from_numpy(rgb)[None].permute(0, 3, 1, 2)
    return torch.nn.functional.interpolate(image, (SIDE, SIDE), mode="bilinear", antialias=True)[0].permute(1, 2, 0)


def opened(jpeg: bytes) -> Image.Image:
    return Image.open(io.BytesIO(jpeg)).convert("RGB")


# The first is within a level of our pixels, and the others give the same bytes.
DECODERS = {
    "Pillow": lambda jpeg: torch.from_numpy(np.array(opened(jpeg).resize((SIDE, SIDE), Image.Resampling.BILINEAR))),
    "Pillow and torch": lambda jpeg: by_torch(np.array(opened(jpeg))),
    "simplejpeg and torch": lambda jpeg: by_torch(simplejpeg.decode_jpeg(jpeg)),
}


def write_dataset(work: Path, folders: list[Path], count: int) -> None:
    """Random crops of the photos, stored as the defaults store them."""
    photos, rng = [file for folder in folders for file in sorted(folder.rglob("*.jpg"))], np.random.default_rng(0)
    photos = [photo for photo in (Image.open(file).convert("RGB") for file in photos) if min(photo.size) >= 320]
    (work / "crops").mkdir(parents=True, exist_ok=True)
    for first in range(0, count, 1000):
        rows = []
        for number in range(first, min(count, first + 1000)):
            photo, margins = photos[number % len(photos)], rng.uniform(0, 0.1, 4) * [1, 1, -1, -1] + [0, 0, 1, 1]
            crop = np.asarray(photo.crop(tuple(margins * [*photo.size, *photo.size])))
            rows.append({"image": simplejpeg.encode_jpeg(crop, 90), "text": f"a photo of the thing number {number}"})
        pq.write_table(pa.Table.from_pylist(rows), work / f"crops/{first}.parquet")
    pairloom.curate(work / "crops", work / "dataset", settings={"dedup.near": False})


def row_counts(url: str, contender: str, workers: int) -> Iterator[int]:
    if contender == "pairloom":
        steps = len(open_dataset(url)) // BATCH
        yield from (len(batch.images) for batch in batches(url, batch_size=BATCH, steps=steps, image_size=SIDE))
        return
    shards = [shard.replace("s3:/", os.environ.get("AWS_ENDPOINT_URL", "")) for shard in open_dataset(url).shards]
    pairs = webdataset.WebDataset(shards, shardshuffle=True).shuffle(1000).to_tuple("jpg", "txt")
    stacked = pairs.map_tuple(DECODERS[contender], bytes.decode).batched(BATCH)
    loader = torch.utils.data.DataLoader(stacked, batch_size=None, num_workers=workers, multiprocessing_context="fork")
    yield from (len(images) for images, _ in loader)


def one_pass(url: str, contender: str, workers: int) -> dict[str, Any]:
    """Workers' start is counted. This process's imports, and its first contact with the store, are not."""
    open_dataset(url)
    counts: list[int] = []
    cost = timed(lambda: counts.extend(row_counts(url, contender, workers)))
    return {"pairs_per_second": round(sum(counts) / cost["wall"]), "cpu_us": round(1e6 * cost["cpu"] / sum(counts))}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("work", type=Path)
    parser.add_argument("photos", type=Path, nargs="*")
    parser.add_argument("--samples", type=int, default=20_000)
    parser.add_argument("--contenders", nargs="*", default=["pairloom", *DECODERS])
    parser.add_argument("--workers", type=int, nargs="*", default=[CORES, 2 * CORES])
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.one:
        print(json.dumps(one_pass(*given.one[:2], int(given.one[2]))))
        return
    if not (dataset := given.work.absolute() / "dataset").exists():
        write_dataset(dataset.parent, given.photos, given.samples)
    with distant_store(dataset.parent, LATENCY_SECONDS) as server:
        for url in (str(dataset), "s3://dataset"):
            for contender in given.contenders:
                for workers in [0] if contender == "pairloom" else given.workers:
                    server.requests.clear()
                    command = [sys.executable, "-m", __spec__.name, given.work, "--one", url, contender, str(workers)]
                    found = json.loads(subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}))
                    requests = round(100 * len(server.requests) / len(open_dataset(dataset)), 2)
                    print(url, contender, workers or "", found, f"{requests} requests for 100 samples", flush=True)


if __name__ == "__main__":
    main()
