"""From a URL list to published shards: beside img2dataset, under latency, and with a million rows.

python -m benchmarks.ingest DATA WORK {https,small,large,latency,million,refilter}... [--img2dataset PROGRAM]

Needs Linux, openssl, and nginx with its echo module. WORK takes about 7 GB.
"""

import argparse
import itertools
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import pairloom
from benchmarks import ingest_web as web
from benchmarks.timing import CORES, PAIRLOOM, Cost, measure

SMALL_PHOTOS, LARGE_PHOTOS = 20_000, 4_000


def tuned_img2dataset(urls: int, output: str) -> list[str]:
    return (
        f"--input_format parquet --caption_col caption --output_format {output} --image_size 256 "
        "--resize_mode keep_ratio --resize_only_if_bigger True --extract_exif False --thread_count 32 "
        f"--processes_count {CORES} --number_sample_per_shard {-(-urls // CORES)}"
    ).split()


class Bench:
    def __init__(self, data: Path, work: Path, img2dataset: str) -> None:
        self.work, self.img2dataset = work, img2dataset
        self.urls, self.ours, self.theirs = work / "urls.parquet", work / "ours", work / "theirs"
        captions = json.loads((data / "coco/captions.json").read_text())["annotations"]
        self.captions = [caption["caption"].strip(" .\n") for caption in captions]

    def new_list(self, scheme: str, port: int, hosts: list[str], paths: list[str]) -> None:
        picks = np.random.default_rng(0).integers(len(hosts), size=len(paths))
        urls = [f"{scheme}://{hosts[pick]}:{port}/{path}" for pick, path in zip(picks, paths, strict=True)]
        captions = [f"{text}, view {n}" for n, text in zip(range(len(urls)), itertools.cycle(self.captions))]
        pq.write_table(pa.table({"url": urls, "caption": captions}), self.urls)
        for folder in (self.ours, self.theirs):
            shutil.rmtree(folder, ignore_errors=True)

    def curate(self, *settings: str) -> tuple[Cost, int]:
        """The cost, and the number of pairs kept."""
        settings += ("image.short_side=256", "dedup.near=false", "fetch.allow_private=true")
        command = [PAIRLOOM, "curate", str(self.urls), "--out", str(self.ours), *(f"--set={s}" for s in settings)]
        cost = measure(command, self.work / "ours.log")
        return cost, pairloom.open_dataset(str(self.ours)).ledger()["verdict"].to_pylist().count("kept")

    def beside_img2dataset(self, name: str, scheme: str, port: int, hosts: list[str], paths: list[str]) -> None:
        self.new_list(scheme, port, hosts, paths)
        for path in paths:  # Into the page cache, so that neither tool waits for the server's disk.
            (self.work / "photos" / path).read_bytes()
        ours, kept = self.curate()
        command = [self.img2dataset, "--url_list", str(self.urls), "--output_folder", str(self.theirs)]
        theirs = measure([*command, *tuned_img2dataset(len(paths), "webdataset")], self.work / "theirs.log")
        stored = sum(json.loads(path.read_text())["successes"] for path in self.theirs.glob("*_stats.json"))
        print(f"{name}: {theirs.wall / ours.wall:.2f} times as fast on {len(paths):,} URLs")
        for tool, cost, count, shards in (
            ("pairloom", ours, kept, pairloom.open_dataset(str(self.ours)).shards),
            ("img2dataset", theirs, stored, list(self.theirs.glob("*.tar"))),
        ):
            print(f"  {tool}: {count:,} images, {cost}, {self.quality(shards, paths):.1f} dB")

    def quality(self, shards: list[str] | list[Path], paths: list[str]) -> float:
        """Mean PSNR of the list's first 100 images, as stored, against a Lanczos resize of their originals."""
        scores = []
        for shard in shards:
            with tarfile.open(shard) as tar:
                members = {member.name: member for member in tar}
                for name in (name for name in members if name.endswith(".txt")):
                    if (row := int(tar.extractfile(members[name]).read().split()[-1])) < 100:
                        stored = Image.open(tar.extractfile(members[name.replace(".txt", ".jpg")]))
                        ideal = Image.open(self.work / "photos" / paths[row]).resize(stored.size, Image.LANCZOS)
                        scores.append(10 * np.log10(255**2 / np.mean((np.asarray(ideal, float) - stored) ** 2)))
        return float(np.mean(scores))

    def latency(self, paths: list[str]) -> None:
        self.new_list("http", web.SLOW_PORT, web.HOSTS, paths)
        cost, kept = self.curate()
        print(f"latency: cores {cost.cpu / cost.wall / CORES:.0%} busy; {kept:,} of {len(paths):,} kept, {cost}")

    def million(self, rows: int) -> None:
        costs = []
        for count in (rows // 10, rows):
            self.new_list("http", web.TINY_PORT, web.HOSTS, [f"{number}.jpg" for number in range(count)])
            cost, kept = self.curate()
            costs.append(cost)
            print(f"{count:,} rows: {kept:,} kept, {cost}")
        print(f"ten times the rows take {costs[1].wall / costs[0].wall:.1f} times as long")
        self.change_filter(costs[1])

    def change_filter(self, first: Cost) -> None:
        """The filter drops some samples of every shard, so all of them are written again."""
        rerun, kept = self.curate("filter.min_words=11", "filter.require_text=true")
        print(f"a changed filter: {rerun.wall / first.wall:.3f} of the first run; {kept:,} kept, {rerun}")

    def refilter(self, paths: list[str]) -> None:
        self.new_list("http", web.HTTP_PORT, web.HOSTS, paths)
        first, kept = self.curate()
        print(f"{len(paths):,} photos: {kept:,} kept, {first}")
        self.change_filter(first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds photos/CLASS/*.jpg, coco/images/ and coco/captions.json")
    parser.add_argument("work", type=Path)
    parser.add_argument("cases", nargs="+", choices=["https", "small", "large", "latency", "million", "refilter"])
    parser.add_argument("--img2dataset", default="img2dataset", help="its program, in an environment of its own")
    parser.add_argument("--rows", type=int, default=1_000_000, help="for the case `million`")
    options = parser.parse_args()
    work = options.work.resolve()
    web.make_photos(options.data, work / "photos/small", SMALL_PHOTOS, large=False)
    web.make_photos(options.data, work / "photos/large", LARGE_PHOTOS, large=True)
    small = [f"small/{number}.jpg" for number in range(SMALL_PHOTOS)]
    large = [f"large/{number}.jpg" for number in range(LARGE_PHOTOS)]
    mixed = [path for n in range(1000) for path in (*small[4 * n : 4 * n + 4], large[n])]
    bench = Bench(options.data, work, options.img2dataset)
    cases = {
        "https": lambda: bench.beside_img2dataset("https", "https", web.HTTPS_PORT, web.HOSTS, mixed),
        "small": lambda: bench.beside_img2dataset("small", "http", web.HTTP_PORT, web.HOSTS[:1], small),
        "large": lambda: bench.beside_img2dataset("large", "http", web.HTTP_PORT, web.HOSTS[:1], large),
        "latency": lambda: bench.latency(small),
        "refilter": lambda: bench.refilter(small + large),
        "million": lambda: bench.million(options.rows),
    }
    with web.nginx(work), web.tiny_images():
        for case in options.cases:
            cases[case]()


if __name__ == "__main__":
    main()
