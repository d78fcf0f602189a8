"""A small crawl with the usual faults planted in it, and a clean set to measure on."""

import io
import random
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image, ImageDraw

from pairloom.demo.scenes import LANGUAGES, SIDE, Scene

SCENES, HELD_OUT = 600, 200
WRONG_SHARE = 0.2
EXACT_COPIES, EDITED_COPIES = 20, 20
_EDITS = (
    lambda image: image.resize((200, 200)),
    lambda image: image.resize((288, 288)),
)
_UNRELATED = (
    "Leather hiking boots", "Quarterly sales chart", "Harbour at sunrise", "Grandmother's apple cake",
    "Electric guitar, barely used", "Wedding flowers in spring", "Mountain railway timetable", "Kitten asleep on sofa",
    "Stainless steel kettle", "Football final highlights", "Antique world map", "Garden furniture sale",
)  # fmt: skip


@dataclass
class Crawl:
    crawl: Path
    held_out: Path
    wrong_ids: set[str] = field(default_factory=set)


def write_crawl(folder: Path) -> Crawl:
    """Writes the same two tables every time, unless an earlier demo has written them."""
    rng = random.Random(0)
    sample = Crawl(folder / "crawl.parquet", folder / "held-out.parquet")
    scenes = [Scene.random(rng) for _ in range(SCENES)]
    rows = []
    for number, scene in enumerate(scenes):
        described = scene
        if number >= EXACT_COPIES + EDITED_COPIES and rng.random() < WRONG_SHARE:
            described = Scene.random(rng)
            sample.wrong_ids.add(f"scene-{number}")
        rows.append(_row(f"scene-{number}", scene.draw(), described, "en", rng.choice(LANGUAGES[1:])))
    for number, scene in enumerate(scenes[: EXACT_COPIES + EDITED_COPIES]):
        image = scene.draw() if number < EXACT_COPIES else _EDITS[number % len(_EDITS)](scene.draw())
        rows.append(_row(f"copy-of-{number}", image, scene, rng.choice(LANGUAGES[1:])))
    rows += _faulty_rows(rng)
    rng.shuffle(rows)
    held_out = [Scene.random(rng) for _ in range(HELD_OUT)]
    clean_rows = [_row(f"held-out-{number}", scene.draw(), scene, *LANGUAGES) for number, scene in enumerate(held_out)]
    folder.mkdir(parents=True, exist_ok=True)
    for path, table in ((sample.crawl, rows), (sample.held_out, clean_rows)):
        if not path.exists():
            pq.write_table(pa.Table.from_pylist(table), unfinished := path.with_suffix(".part"))
            unfinished.rename(path)
    return sample


def _jpeg(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def _row(name: str, image: Image.Image, described: Scene, *langs: str) -> dict:
    captions = [{"text": described.caption(lang), "lang": lang} for lang in langs]
    return {"id": name, "image": _jpeg(image), "captions": captions}


def _faulty_rows(rng: random.Random) -> list[dict]:
    notice = Image.new("RGB", (SIDE, 200), "gainsboro")
    ImageDraw.Draw(notice).text((SIDE / 2, 100), "Image not available", "dimgray", anchor="mm", font_size=28)
    rows = [
        {"id": f"dead-link-{number}", "image": _jpeg(notice), "captions": [{"text": text, "lang": "en"}]}
        for number, text in enumerate(_UNRELATED)
    ]
    for number in range(4):
        scene = Scene.random(rng)
        rows.append(_row(f"icon-{number}", scene.draw().resize((16, 16)), scene, "en"))
        rows.append(_row(f"blank-{number}", Image.new("RGB", (SIDE, SIDE), scene.paper), scene, "en"))
        whole = _row(f"cut-off-{number}", scene.draw(), scene, "en")
        rows.append(whole | {"image": whole["image"][: len(whole["image"]) // 2]})
    return rows
