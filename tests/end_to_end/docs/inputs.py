"""Small inputs under the names that the manual's examples use."""

import json

import numpy as np

from benchmarks.drawn_photos import drawn_photo
from tests.curation.sources.making import json_lines, warc_of, write
from tests.drawing import caption, encoded, jpeg, rows, write_table

_TABLES = (
    *("my-pairs.parquet", "pairs.parquet", "train-0.parquet", "data/exports/monday.parquet"),
    *("my-test-pairs.parquet", "val.parquet", "flickr-test.parquet"),
)
_CLASS_FOLDERS = ("my-photos", "photos", "flowers", "train", "val", "imagenet-val")
_CLASSES = ("daisy", "rose", "tulip")
_ARCHIVED = ("https://example.org/boat.jpg", "https://example.org/a.jpg", "https://example.com/photo.jpg")


def write_sources(folder, site):
    """`site` serves the folder. Returns the sources of the dataset that examples take for granted."""
    for number, name in enumerate(_TABLES):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_table(folder / name, rows(range(20 * number, 20 * number + 12)))
    for number, name in enumerate(_CLASS_FOLDERS):
        for image in range(15):
            write(folder / name / _CLASSES[image % 3] / f"{image}.jpg", jpeg(1000 + 20 * number + image))
    for number in range(8):
        write(folder / f"crawl/{number}.jpg", jpeg(2000 + number, (256, 208)))
        write(folder / f"crawl/{number}.json", json.dumps({"text": caption(number), "lang": "en", "licence": "cc-by"}))
    links = [{"url": f"{site}/crawl/{number}.jpg", "text": caption(number)} for number in range(8)]
    (folder / "urls").mkdir()
    for name in ("urls.parquet", "urls/0.parquet"):
        write_table(folder / name, links)
    write(
        folder / "shop.csv", "Bild;Titel;Beschreibung\n" + "".join("{url};Boot;{text}\n".format(**at) for at in links)
    )
    write(folder / "hosts.txt", "spam.example\n")
    for number, name in enumerate(("a.jpg", "b.jpg", "photo.jpg", "scans/receipt.jpg")):
        write(folder / name, jpeg(3000 + number))

    photo, html = drawn_photo(1), "".join(f'<img src="{url}" alt="a boat on a lake">' for url in _ARCHIVED)
    images = [(url, {"Content-Type": "image/jpeg"}, jpeg(4000 + number)) for number, url in enumerate(_ARCHIVED)]
    page = ("https://example.org/", {"Content-Type": "text/html"}, html.encode())
    write(folder / "crawl.warc.gz", warc_of([page, *images]))
    write(folder / "from-the-letter.png", encoded(photo.resize((240, 180)), "PNG"))
    copies = {"sku-10442": photo, "sku-10443": photo.reduce(2)}
    products = [{"id": name, "image": encoded(image), "text": "a patterned rug"} for name, image in copies.items()]
    write_table(folder / "products.parquet", products)
    return [folder / name for name in ("pairs.parquet", "products.parquet", "crawl.warc.gz", "a.jpg", "b.jpg")]


def write_evaluation_sets(folder):
    names = [str(number) for number in range(6)]
    for place in ("xm3600/images", "flickr30k-images", "coco/images", "nyu/train/images", "nyu/test/images"):
        for name in names:
            write(folder / place / f"{name}.jpg", jpeg(int(name)))
    for part in ("train", "test"):
        (folder / f"nyu/{part}/depth").mkdir()
        for name in names:
            np.save(folder / f"nyu/{part}/depth/{name}.npy", np.full((72, 96), 1.0 + int(name)))
    write(folder / "xm3600/captions.jsonl", json_lines({"image/key": at, "de": {"caption": ["Boot"]}} for at in names))
    karpathy = [{"filename": f"{name}.jpg", "split": "test", "sentences": [{"raw": "a boat"}]} for name in names]
    write(folder / "dataset_flickr30k.json", json.dumps({"images": karpathy}))
    instances = {
        "images": [{"id": int(name), "file_name": f"{name}.jpg", "width": 96, "height": 72} for name in names],
        "annotations": [
            {"image_id": int(name), "category_id": 1, "segmentation": [[0, 0, 48, 0, 48, 72]]} for name in names
        ],
        "categories": [{"id": 1, "name": "sail"}],
    }
    write(folder / "coco/instances.json", json.dumps(instances))
    phrase = {"image": str(folder / "coco/images/1.jpg"), "phrase": "a boat", "box": [2, 4, 60, 50]}
    write(folder / "phrases.jsonl", json_lines([phrase]))
    write(folder / "names-ja.csv", "daisy,ヒナギク\nrose,バラ\ntulip,チューリップ\n")
    write(folder / "more-prompts.txt", "a drawing of {}.\n")
