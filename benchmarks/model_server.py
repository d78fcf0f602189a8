"""How well a host's cores feed its accelerators through the model server. Needs neither Beam, Ray nor a download.

    python -m benchmarks.model_server [--gpu] [--workers N] [--seconds 5] [--photos FOLDER]

It first times decoding alone, beside a torch DataLoader with Pillow. Then the workers feed two stand-in accelerators
that only wait, or with `--gpu` a B/16 with random weights on every GPU. The JPEGs are as a dataset stores them.
"""

import argparse
import io
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import simplejpeg
import torch
from PIL import Image

from benchmarks.drawn_photos import drawn_photo
from benchmarks.random_reference import save_random_reference
from benchmarks.timing import CORES
from pairloom.curation.models.embedders import ImageEmbedder
from pairloom.curation.models.serving.client import outputs, outputs_of
from pairloom.curation.models.serving.model import Arrays, Model, Network, RowTypes, empty_arrays

CHUNK, STAND_INS = 128, 2


@dataclass(frozen=True)
class StandIn(ImageEmbedder):
    per_second: float

    def accelerators(self, device: str) -> list[str]:
        return [f"stand-in-{number}" for number in range(STAND_INS)]

    def load(self, device: str) -> Network:
        return Waiting(self.per_second)


class Waiting(Network):
    """Like a GPU, it takes as long for padding as for images, and works off its batches in order."""

    batch_size = 128

    def __init__(self, per_second: float) -> None:
        self._per_second, self._free = per_second, 0.0
        self._room: Arrays = {}

    def start(self, row_types: RowTypes, rows: int, fill: Callable[[Arrays], None]) -> Callable[[], Arrays]:
        # Used again and again, as pinned memory is.
        self._room = self._room or empty_arrays(row_types, rows)
        fill(self._room)
        self._free = done = max(self._free, time.monotonic()) + rows / self._per_second

        def finish() -> Arrays:
            time.sleep(max(0, done - time.monotonic()))
            return {"vectors": np.zeros((rows, 768), np.float32), "copy": np.full(rows, id(self) ^ os.getpid())}

        return finish


class Rate(NamedTuple):
    per_second: float
    cpu_ms: float
    """For each image, in this process and all below it."""

    def __str__(self) -> str:
        return f"{self.per_second:,.0f} images/s, {self.cpu_ms:.2f} CPU-ms each"


def cpu_seconds() -> float:
    return sum(sum(at.cpu_times()[:2]) for at in [psutil.Process(), *psutil.Process().children(recursive=True)])


def chunks_until(end: float, jpegs: list[bytes]) -> Iterator[tuple[None, list[bytes]]]:
    endless = cycle(jpegs)
    while time.monotonic() < end:
        yield None, list(islice(endless, CHUNK))


def decode(model: Model, jpegs: list[bytes], start: float, end: float) -> tuple[float, set[int]]:
    done = [(time.monotonic(), 0)]
    for _, chunk in chunks_until(end, jpegs):
        for first in range(0, CHUNK, 32):
            model.prepare(chunk[first : first + 32])
        done.append((time.monotonic(), done[-1][1] + CHUNK))
    return between(done, start, end), set()


def feed(model: Model, jpegs: list[bytes], start: float, end: float) -> tuple[float, set[int]]:
    done, copies = [(time.monotonic(), 0)], set()
    for _, found in outputs_of(model, "auto", chunks_until(end, jpegs)):
        done.append((time.monotonic(), done[-1][1] + len(found["vectors"])))
        copies |= set(found.get("copy", ()))
    return between(done, start, end), copies


def between(done: list[tuple[float, int]], start: float, end: float) -> float:
    return float(np.diff(np.interp([start, end], *zip(*done, strict=True)))[0])


def start_worker(ready: Any) -> None:
    torch.set_num_threads(1)
    ready.wait()


def rate_of(pool: ProcessPoolExecutor, workers: int, work: Callable[..., Any], seconds: float) -> tuple[Rate, int]:
    """Also how many copies of a stand-in's model answered."""
    start = time.monotonic() + seconds / 2
    futures = [pool.submit(work, start, start + seconds) for _ in range(workers)]
    time.sleep(start - time.monotonic())
    before = cpu_seconds()
    time.sleep(start + seconds - time.monotonic())
    used = cpu_seconds() - before
    counts, copies = zip(*(future.result() for future in futures), strict=True)
    return Rate(sum(counts) / seconds, 1000 * used / sum(counts)), len(set().union(*copies))


class Pictures(torch.utils.data.Dataset):
    def __init__(self, jpegs: list[bytes], scaled: bool) -> None:
        self._jpegs, self._scaled = jpegs, scaled

    def __len__(self) -> int:
        return 10**7

    def __getitem__(self, index: int) -> torch.Tensor:
        image = Image.open(io.BytesIO(self._jpegs[index % len(self._jpegs)])).convert("RGB")
        pixels = torch.from_numpy(np.array(image.resize((224, 224), Image.Resampling.BILINEAR)))
        return pixels.permute(2, 0, 1).contiguous().float().div_(127.5).sub_(1) if self._scaled else pixels


def loader_rate(pictures: Pictures, workers: int, seconds: float) -> Rate:
    batches = iter(torch.utils.data.DataLoader(pictures, 32, num_workers=workers, multiprocessing_context="fork"))
    for _ in range(4 * workers):
        next(batches)
    start, before, count = time.monotonic(), cpu_seconds(), 0
    while time.monotonic() < start + seconds:
        count += len(next(batches))
    return Rate(count / (time.monotonic() - start), 1000 * (cpu_seconds() - before) / count)


def gpu_alone(model: Model, jpegs: list[bytes]) -> float:
    """Images a second on one GPU, if decoding cost nothing."""
    network = model.load("cuda")
    batch = model.prepare(list(islice(cycle(jpegs), network.batch_size)))["inputs"]
    row_types, marks = {"inputs": (batch.dtype.name, batch.shape[1:])}, []
    for batches in (20, 100):
        [network.start(row_types, len(batch), lambda _: None) for _ in range(batches)][-1]()
        marks.append(time.monotonic())
    return 100 * len(batch) / (marks[1] - marks[0])


def stored_jpegs(folder: Path | None) -> list[bytes]:
    if not folder:
        return [simplejpeg.encode_jpeg(np.asarray(drawn_photo(at, 341, 256)), 95, "RGB", "420") for at in range(100)]
    from pairloom.curation.images.prepare import prepare
    from pairloom.curation.images.settings import ImageSettings

    return [prepare(path.read_bytes(), ImageSettings()).jpeg for path in sorted(folder.glob("*.jpg"))[:100]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--workers", type=int, default=CORES)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs, in place of drawn ones")
    arguments = parser.parse_args()
    workers, seconds, jpegs = arguments.workers, arguments.seconds, stored_jpegs(arguments.photos)
    for name, scaled in (("scaled floats", True), ("uint8", False)):
        print(f"DataLoader with Pillow, {name}: {loader_rate(Pictures(jpegs, scaled), workers, seconds)}", flush=True)
    context = multiprocessing.get_context("spawn")
    ready = context.Barrier(workers)
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(workers, context, start_worker, (ready,)) as pool:
        model = ImageEmbedder(save_random_reference(Path(folder), [], 12 if arguments.gpu else 1), "", "auto")
        list(pool.map(abs, range(workers)))
        decoding, _ = rate_of(pool, workers, partial(decode, model, jpegs), seconds)
        print(f"decoding alone on {workers} workers: {decoding}", flush=True)
        if arguments.gpu:
            outputs(model, "cuda", jpegs * 10)
            list(pool.map(partial(outputs, model, "cuda"), [jpegs] * workers))
            served, _ = rate_of(pool, workers, partial(feed, model, jpegs), seconds)
            print(f"served on {torch.cuda.device_count()} x {torch.cuda.get_device_name()}: {served}", flush=True)
            alone = gpu_alone(model, jpegs) * torch.cuda.device_count()
            print(f"the GPUs alone: {alone:,.0f} images/s, so they were busy {served.per_second / alone:.2f}")
            return
        for share in (0.5, 0.8, 0.9, 1):
            capacity = share * decoding.per_second
            stand_in = StandIn(model.folder, "", "auto", capacity / STAND_INS)
            outputs(stand_in, "auto", jpegs)
            served, copies = rate_of(pool, workers, partial(feed, stand_in, jpegs), seconds)
            print(
                f"{STAND_INS} stand-ins that take {share} of that: {served}, {copies} models, "
                f"busy with images {served.per_second / capacity:.2f} of the time",
                flush=True,
            )


if __name__ == "__main__":
    # By its own name, so that a server can import the stand-in.
    from benchmarks import model_server

    model_server.main()
