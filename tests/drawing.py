"""Generated inputs."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

WORDS = ["red", "green", "blue", "boat", "horse", "window", "garden", "river", "small", "wooden", "bright", "stone"]


def picture(seed, size=(96, 72)):
    """Smooth blotches of colour: no two seeds look alike."""
    blotches = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(blotches).resize(size, Image.Resampling.BICUBIC)


def encoded(image, file_format="JPEG"):
    image.save(file := io.BytesIO(), file_format)
    return file.getvalue()


def jpeg(seed, size=(96, 72)):
    return encoded(picture(seed, size))


def caption(seed):
    return " ".join(np.random.default_rng(seed).choice(WORDS, 4))


def rows(seeds):
    return [
        {
            "id": f"row-{seed}",
            "image": jpeg(seed),
            "captions": [{"text": f"{caption(seed)} {seed}", "lang": "en"}, {"text": f"ein Boot {seed}", "lang": "de"}],
        }
        for seed in seeds
    ]


def write_table(path, table_rows):
    pq.write_table(pa.Table.from_pylist(table_rows), path)
    return path
