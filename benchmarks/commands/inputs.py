"""What the commands are timed on. Each input is made once, under the working folder, and kept for later runs."""

import functools
import io
import json
import shutil
from collections.abc import Callable
from itertools import islice, zip_longest
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import pairloom
from benchmarks import ingest_web as web
from benchmarks.drawn_rooms import write_rooms
from benchmarks.image_edits import EDITS
from pairloom.curation.models.locating import DEFAULT_REFERENCE

FETCH = {"fetch.allow_private": True}
NO_NEAR = {"dedup.near": False}


def kept(make: Callable[..., object]) -> Callable[..., Path]:
    """Turns a method that fills a path into one that gives the path."""

    @functools.wraps(make)
    def path(self: "Inputs", *sizes: int) -> Path:
        target = Path("inputs", "-".join([make.__name__, *map(str, sizes)])).resolve()
        if not (done := target.with_suffix(".done")).exists():
            shutil.rmtree(target, ignore_errors=True)
            target.mkdir(parents=True)
            make(self, target, *sizes)
            done.touch()
        return target

    return path


def write_list(folder: Path, port: int, paths: list[str], captions: list[str]) -> None:
    urls = [f"http://{web.HOSTS[number % len(web.HOSTS)]}:{port}/{path}" for number, path in enumerate(paths)]
    pq.write_table(pa.table({"url": urls, "caption": captions}), folder / "urls.parquet")


class Inputs:
    def __init__(self, data: Path) -> None:
        self.data = data

    @functools.cached_property
    def _coco(self) -> dict[str, str]:
        """The first caption of each file."""
        content = json.loads((self.data / "coco/captions.json").read_bytes())
        captions = {row["image_id"]: row["caption"].strip() for row in reversed(content["annotations"])}
        return {image["file_name"]: captions[image["id"]] for image in content["images"]}

    def _captions(self, count: int) -> list[str]:
        texts = list(self._coco.values())
        return [f"{texts[number % len(texts)].rstrip('.')}, view {number}" for number in range(count)]

    def _flowers(self, count: int) -> list[Path]:
        classes = [sorted(folder.glob("*.jpg")) for folder in sorted(self.data.glob("photos/*/"))]
        return list(islice((path for row in zip_longest(*classes) for path in row), count))

    @kept
    def crawl(self, folder: Path, count: int) -> None:
        """Real photos, up to 400 at their own size and then of 224 px. A tenth are edited copies, a twentieth dead."""
        flowers = [(path.read_bytes(), f"{path.parent.name}, photo {path.stem}") for path in self._flowers(count // 2)]
        coco = [((self.data / "coco/images" / name).read_bytes(), text) for name, text in self._coco.items()]
        small = pq.read_table(self.data / "flickr8k/val.parquet").to_pylist()
        photos = [*flowers, *coco, *((row["image"], row["captions"][0]["text"]) for row in small)][: count * 17 // 20]
        random = Random(0)
        for jpeg, text in random.sample(photos, count // 10):
            edit, copy = random.choice(list(EDITS.values())), io.BytesIO()
            edit(Image.open(io.BytesIO(jpeg)).convert("RGB"), random).save(copy, "JPEG", quality=90)
            photos.append((copy.getvalue(), f"{text} (shared)"))
        (served := Path("photos", folder.name)).mkdir(parents=True, exist_ok=True)
        for number, (jpeg, _) in enumerate(photos):
            (served / f"{number}.jpg").write_bytes(jpeg)
        captions = [text for _, text in photos] + self._captions(count - len(photos))
        write_list(folder, web.HTTP_PORT, [f"{folder.name}/{number}.jpg" for number in range(count)], captions)

    @kept
    def photo_list(self, folder: Path, count: int) -> None:
        web.make_photos(self.data, Path("photos", folder.name), count, large=False)
        paths = [f"{folder.name}/{number}.jpg" for number in range(count)]
        write_list(folder, web.HTTP_PORT, paths, self._captions(count))

    @kept
    def photo_folder(self, folder: Path, count: int) -> None:
        rows = pq.read_table(sorted(self.data.glob("flickr8k/train-*.parquet")), columns=["image"]).slice(0, count)
        for number, jpeg in enumerate(rows["image"].to_pylist()):
            (folder / f"{number}.jpg").write_bytes(jpeg)

    @kept
    def deduplicated(self, folder: Path, count: int) -> None:
        pairloom.curate(self.photo_folder(count), folder)

    @kept
    def tiny_list(self, folder: Path, count: int) -> None:
        write_list(folder, web.TINY_PORT, [f"{number}.jpg" for number in range(count)], self._captions(count))

    @kept
    def rows(self, folder: Path, count: int) -> None:
        """A dataset of tiny images, in two versions."""
        for changes in ({}, {"filter.min_words": 11}):
            pairloom.curate(self.tiny_list(count) / "urls.parquet", folder, settings=FETCH | NO_NEAR | changes)

    @kept
    def classes(self, folder: Path, count: int) -> None:
        for path in self._flowers(count):
            (folder / path.parent.name).mkdir(exist_ok=True)
            shutil.copy(path, folder / path.parent.name)

    @kept
    def coco(self, folder: Path, count: int) -> None:
        content = json.loads((self.data / "coco/instances.json").read_bytes())
        images = {image["id"]: image for image in content["images"][:count]}
        objects = [row for row in content["annotations"] if row["image_id"] in images]
        (folder / "instances.json").write_text(
            json.dumps(content | {"images": [*images.values()], "annotations": objects})
        )
        (folder / "images").mkdir()
        for name in (image["file_name"] for image in images.values()):
            shutil.copy(self.data / "coco/images" / name, folder / "images")
            (folder / "images" / name).with_suffix(".txt").write_text(self._coco[name])

    @kept
    def rooms(self, folder: Path, count: int) -> None:
        write_rooms(folder, count)

    @kept
    def with_regions(self, folder: Path, count: int) -> None:
        pairloom.curate(self.coco(count) / "images", folder, regions=True)

    @kept
    def embedded(self, folder: Path) -> None:
        pairloom.curate(self.crawl(1000) / "urls.parquet", folder, embed=True, settings=FETCH)

    @kept
    def run(self, folder: Path, steps: int, seed: int) -> None:
        pairloom.train(self.embedded(), folder, recipe="tiny", settings={"steps": steps, "seed": seed})

    @kept
    def decoder_run(self, folder: Path) -> None:
        settings = {"steps": 10, "batch_size": 4, "decoder.weight": 1, "selection.policy": "uniform"}
        pairloom.train(self.with_regions(10), folder, recipe="tiny", settings=settings)

    @kept
    def open_clip_reference(self, folder: Path) -> None:
        pairloom.export(DEFAULT_REFERENCE, folder, format="open_clip")

    @kept
    def open_clip_tiny(self, folder: Path) -> None:
        pairloom.export(self.run(50, 0), folder, format="open_clip")
