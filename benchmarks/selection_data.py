"""The sources that selection is measured on: Flickr8k with swapped captions, and long-tailed drawn scenes."""

import io
import random
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pairloom.demo.scenes import Scene

SCENE_SIDE = 48
WRONG_SHARE = 0.2
_ZIPF_EXPONENT = 2.0


def write_noisy_flickr(flickr: Path, path: Path) -> Path:
    """Half of the photos get all the captions of another in that half."""
    table = pa.concat_tables(pq.read_table(file) for file in sorted(flickr.glob("train-*.parquet")))
    swapped, givers = np.random.default_rng(0).permutation(len(table))[: len(table) // 2], np.arange(len(table))
    givers[swapped] = np.roll(swapped, 1)
    ids = np.where(givers == np.arange(len(table)), "right", "wrong")
    pq.write_table(pa.table({"id": ids, "image": table["image"], "captions": table["captions"].take(givers)}), path)
    return path


def write_balanced_scenes(path: Path, count: int, seed: int) -> Path:
    rng = random.Random(seed)
    return _write(path, ((scene, scene) for scene in (Scene.random(rng) for _ in range(count))))


def write_one_scene_of_each_kind(path: Path, seed: int) -> Path:
    """No two have the same pair of objects, so each caption has one right answer."""
    rng = random.Random(seed)
    kinds = {frozenset(_objects(scene)): scene for scene in (Scene.random(rng) for _ in range(10_000))}
    return _write(path, ((scene, scene) for scene in kinds.values()))


def write_long_tailed_scenes(path: Path, count: int) -> Path:
    """The 24 objects follow Zipf's law, and a fifth of the scenes have another's caption."""
    rng = random.Random(0)
    objects = sorted({thing for _ in range(1000) for thing in _objects(Scene.random(rng))})
    rng.shuffle(objects)
    weights = [rank**-_ZIPF_EXPONENT for rank in range(1, len(objects) + 1)]

    def scene() -> Scene:
        while (things := rng.choices(objects, weights, k=2))[0][1] == things[1][1]:
            pass
        layout = Scene.random(rng)
        first, second = (
            replace(shape, corners=corners, colour=colour)
            for shape, (corners, colour) in zip(layout.shapes, things, strict=True)
        )
        return replace(layout, shapes=(first, second))

    drawn = (scene() for _ in range(count))
    return _write(path, ((shown, scene() if rng.random() < WRONG_SHARE else shown) for shown in drawn))


def _objects(scene: Scene) -> list[tuple[int, tuple[int, int, int]]]:
    return [(shape.corners, shape.colour) for shape in scene.shapes]


def _write(path: Path, shown_and_told: Iterable[tuple[Scene, Scene]]) -> Path:
    rows = []
    for shown, told in shown_and_told:
        shown.draw(SCENE_SIDE).save(jpeg := io.BytesIO(), "JPEG", quality=92)
        is_right = set(_objects(shown)) == set(_objects(told))
        text = told.caption("en")
        rows.append({"id": "right" if is_right else "wrong", "image": jpeg.getvalue(), "text": text, "lang": "en"})
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=10_000)
    return path
