"""A photograph to be taken down, its copies, and a search of stored files for what is left of them."""

import base64
import io
import re
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image, ImageOps

from benchmarks.drawn_photos import drawn_photo
from benchmarks.image_edits import crop
from pairloom.curation.dataset.packs import stored_form
from pairloom.curation.images.settings import ImageSettings
from tests.drawing import encoded, jpeg
from tests.upkeep import files_of

PHOTO = drawn_photo(0).resize((200, 150))
COPIES = {
    "original": encoded(PHOTO, "PNG"),
    "exact": encoded(PHOTO, "BMP"),
    "mirrored": encoded(ImageOps.mirror(PHOTO.resize((160, 120)))),
    "too-small": encoded(PHOTO.resize((80, 60))),
}
LATER = {"smaller": encoded(PHOTO.resize((120, 90))), "cropped": encoded(crop(PHOTO, Random(0)))}
LATER["halved"] = encoded(PHOTO.crop((0, 0, 144, 106)))
# In every caption of every copy, and in their extra column.
SECRET = "zebra"


def row(name, image):
    text = f"A {SECRET} near the {name} {SECRET}" if name in COPIES | LATER else f"A boat near the {name} house"
    return {"id": name, "image": image, "text": text, "lang": "en", "note": text.upper()}


def others(seeds):
    return [row(f"other-{seed}", jpeg(seed)) for seed in seeds]


def readable(content, name):
    if not name.endswith(".parquet"):
        return content
    table, sink = pq.read_table(io.BytesIO(content)), io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def outline(image):
    return np.asarray(image.convert("RGB").resize((8, 8)), float)


def traces(folder, more=()):
    """The folders in which any stored byte, decompressed table or thumbnail shows a copy or its words."""
    pixels = [stored_form(image, ImageSettings())[1][700:764] for image in (COPIES | LATER).values()]
    needles, found = [SECRET.encode(), SECRET.upper().encode(), *pixels, *more], set()
    for name, content in files_of(folder).items():
        content = readable(content, name)
        shown = [Image.open(io.BytesIO(base64.b64decode(at))) for at in re.findall(rb"base64,([\w+/=]+)", content)]
        looks = [outline(view) for image in shown for view in (image, ImageOps.mirror(image))]
        if any(needle in content for needle in needles) or any(abs(at - outline(PHOTO)).mean() < 8 for at in looks):
            found.add(re.sub(r"/([0-9a-f]{6}|[0-9-]+\.).*", "", name))
    return found
