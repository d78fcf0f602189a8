"""`pairloom curate --regions` beside a Transformers script with the same detector, or the quality of its regions.

    python -m benchmarks.regions COCO_FOLDER [--photos 100] [--quality]

The folder has `images/`, `captions.json` and `instances.json`. Both sides get the stored JPEGs and the same queries.
Each is a whole process on all cores, so its time includes imports and loading the model.
"""

import argparse
import io
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import pairloom
from benchmarks.timing import PAIRLOOM, measure, timed
from pairloom.curation.regions.boxes import iou
from pairloom.curation.regions.phrases import text_queries
from pairloom.curation.regions.settings import DEFAULT_DETECTOR, RegionSettings


def run_peer(folder: Path, precision: str) -> None:
    """Leaves each photo's best box."""
    import torch
    from PIL import Image
    from transformers import OwlViTForObjectDetection, OwlViTProcessor

    from benchmarks.transformers_peer import load_in

    processor = OwlViTProcessor.from_pretrained(DEFAULT_DETECTOR)
    model, best = load_in(precision, OwlViTForObjectDetection, DEFAULT_DETECTOR), {}
    for row in pq.read_table(folder / "peer.parquet").to_pylist():
        image = Image.open(io.BytesIO(row["image"]))
        inputs = processor(text=[row["queries"]], images=image, truncation=True, return_tensors="pt")
        with torch.inference_mode():
            outputs = model(**inputs.to(model.dtype))
        [found] = processor.post_process_grounded_object_detection(outputs, threshold=RegionSettings().min_score)
        if len(found["scores"]):
            best[row["sample"]] = found["boxes"][found["scores"].argmax()].tolist()
    (folder / "peer.json").write_text(json.dumps(best))


def write_peer_input(dataset: pairloom.Dataset, path: Path) -> float:
    """Gives the mean number of queries."""
    from pairloom.curation.regions.served import PROMPT

    samples = dataset.samples()
    queries = [[PROMPT.format(query.words) for query in text_queries(texts)] for texts in samples["texts"].to_pylist()]
    pq.write_table(pa.table({"sample": samples["sample"], "image": dataset.jpegs(samples), "queries": queries}), path)
    return float(np.mean([len(asked) for asked in queries]))


def write_source(coco: Path, path: Path, captions_each: int, photos: int) -> Path:
    content = json.loads((coco / "captions.json").read_bytes())
    rows = []
    for image in content["images"][:photos]:
        texts = [{"text": a["caption"], "lang": "en"} for a in content["annotations"] if a["image_id"] == image["id"]]
        file = (coco / "images" / image["file_name"]).resolve()
        rows.append({"id": str(image["id"]), "image": str(file), "captions": texts[:captions_each]})
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def quality(dataset: pairloom.Dataset, truth: dict[str, Any]) -> dict[str, dict[str, float]]:
    """A region counts if its phrase has a category's name in it, and is right if it overlaps a box of that category."""
    sizes = {image["id"]: np.tile([image["width"], image["height"]], 2) for image in truth["images"]}
    true_boxes: dict[tuple[int, int], list[np.ndarray]] = {}
    for thing in truth["annotations"]:
        x, y, width, height = thing["bbox"]
        box = np.array([x, y, x + width, y + height]) / sizes[thing["image_id"]]
        true_boxes.setdefault((thing["image_id"], thing["category_id"]), []).append(box)
    ids = {sample["sample"]: int(sample["id"]) for sample in dataset.samples().to_pylist()}
    verdicts: dict[int, list[bool]] = {}
    for region in dataset.regions().to_pylist():
        image = ids[region["sample"]]
        named = [c["id"] for c in truth["categories"] if re.search(rf"\b{c['name']}(e?s)?\b", region["phrase"])]
        overlaps = [iou(np.array(region["box"]), box) for c in named for box in true_boxes.get((image, c), [])]
        verdicts.setdefault(image, []).extend([max(overlaps, default=0) >= 0.5] if named else [])

    def among(images: list[int]) -> dict[str, float]:
        judged = [verdict for image in images for verdict in verdicts.get(image, [])]
        covered = np.mean([image in verdicts for image in images])
        return {"boxes": len(judged), "right": round(np.mean(judged), 3), "images_with_a_region": round(covered, 3)}

    ordered = sorted(sizes)
    return {"calibration half": among(ordered[::2]), "other half": among(ordered[1::2]), "all": among(ordered)}


def print_quality(coco: Path, folder: Path, photos: int) -> None:
    truth = json.loads((coco / "instances.json").read_bytes())

    def curate(captions_each: int, **regions: Any) -> pairloom.Dataset:
        source = write_source(coco, folder / "pairs.parquet", captions_each, photos)
        return pairloom.curate(source, folder / "dataset", regions=True, settings={"regions": regions})

    def tell(case: str, dataset: pairloom.Dataset) -> None:
        print(f"{case}: {len(dataset.regions())} regions, {json.dumps(quality(dataset, truth))}", flush=True)

    tell("five captions", curate(5))
    print("seconds for another threshold:", timed(lambda: curate(5, min_score=0.3)))
    tell("one caption", curate(1, min_score=RegionSettings().min_score))
    tell("one caption and categories", curate(1, categories=[category["name"] for category in truth["categories"]]))
    tell("categories alone", curate(0))


def print_speed(coco: Path, folder: Path, photos: int) -> None:
    """With each time goes the share of photos whose best box is the one that the same side finds in float32."""
    source, log = write_source(coco, folder / "pairs.parquet", 5, photos), folder / "log"
    plain = pairloom.curate(source, folder / "plain", settings={"dedup.near": False})
    print(f"{write_peer_input(plain, folder / 'peer.parquet'):.1f} queries for a photo")
    exact: dict[str, dict[str, list[float]]] = {}

    def tell(side: str, precision: str, cost: object, best: dict[str, list[float]]) -> None:
        boxes = exact.setdefault(side, best)
        same = [key in best and iou(np.array(best[key]), np.array(box)) >= 0.9 for key, box in boxes.items()]
        print(f"{side} {precision}: {cost}; the same best box in {sum(same)} of {len(same)}", flush=True)

    for precision in ("float32", "bfloat16", "int8"):
        cost = measure([sys.executable, "-m", __spec__.name, folder, "--peer", precision], log)
        tell("transformers", precision, cost, json.loads((folder / "peer.json").read_text()))
    for precision in ("float32", "auto"):
        out = shutil.copytree(folder / "plain", folder / precision)
        cost = measure([PAIRLOOM, "curate", "--out", out, "--regions", f"--set=regions.precision={precision}"], log)
        regions = pairloom.open_dataset(out).regions().sort_by("score").to_pylist()
        tell("pairloom", precision, cost, {region["sample"]: region["box"] for region in regions})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path)
    parser.add_argument("--photos", type=int, default=100)
    parser.add_argument("--quality", action="store_true")
    parser.add_argument("--peer", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        run_peer(arguments.coco, arguments.peer)
        return
    with tempfile.TemporaryDirectory() as scratch:
        (print_quality if arguments.quality else print_speed)(arguments.coco, Path(scratch), arguments.photos)


if __name__ == "__main__":
    main()
