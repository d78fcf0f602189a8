"""The region stage's quality on COCO photos, and its speed beside Transformers' documented use of the same detector.

    python -m benchmarks.regions COCO_FOLDER [--cores 1]

The folder has `images/`, `captions.json` and `instances.json`. Both sides get the stored JPEGs and the same queries,
and start cold, so their times include imports and loading the model.
"""

import argparse
import io
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import pairloom
from benchmarks.timing import timed
from pairloom.curation.regions.boxes import iou
from pairloom.curation.regions.phrases import text_queries
from pairloom.curation.regions.settings import DEFAULT_DETECTOR, RegionSettings


def run_peer(table: Path) -> None:
    import torch
    from PIL import Image
    from transformers import OwlViTForObjectDetection, OwlViTProcessor

    processor = OwlViTProcessor.from_pretrained(DEFAULT_DETECTOR)
    model = OwlViTForObjectDetection.from_pretrained(DEFAULT_DETECTOR)
    for row in pq.read_table(table).to_pylist():
        image = Image.open(io.BytesIO(row["image"]))
        with torch.no_grad():
            outputs = model(**processor(text=[row["queries"]], images=image, truncation=True, return_tensors="pt"))
        processor.post_process_grounded_object_detection(outputs, target_sizes=[image.size[::-1]], threshold=0.2)


def write_peer_input(dataset: pairloom.Dataset, path: Path) -> float:
    """Gives the mean number of queries."""
    from pairloom.curation.regions.detector import PROMPT

    samples = dataset.samples()
    queries = [[PROMPT.format(query.words) for query in text_queries(texts)] for texts in samples["texts"].to_pylist()]
    pq.write_table(pa.table({"image": dataset.jpegs(samples), "queries": queries}), path)
    return float(np.mean([len(asked) for asked in queries]))


def write_source(coco: Path, path: Path, captions_each: int) -> Path:
    content = json.loads((coco / "captions.json").read_bytes())
    rows = []
    for image in content["images"]:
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path)
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="leave the dataset in this folder")
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        run_peer(arguments.coco)
        return

    truth = json.loads((arguments.coco / "instances.json").read_bytes())
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        source, out, peer_input = folder / "pairs.parquet", folder / "dataset", folder / "peer.parquet"

        def curate(captions_each: int, **settings: Any) -> pairloom.Dataset:
            write_source(arguments.coco, source, captions_each)
            return pairloom.curate(source, out, settings=settings, workers=arguments.cores)

        queries = write_peer_input(curate(5), peer_input)
        command = [sys.executable, "-m", __spec__.name, str(peer_input), "--peer"]
        environment = os.environ | {"OMP_NUM_THREADS": str(arguments.cores)}
        seconds = {
            "pairloom": timed(lambda: pairloom.curate([], out, regions=True, workers=arguments.cores)),
            "transformers": timed(lambda: subprocess.run(command, env=environment, check=True)),
        }
        scores = {"five captions": quality(pairloom.open_dataset(out), truth)}
        seconds["another threshold"] = timed(lambda: curate(5, regions={"min_score": 0.3}))
        scores["one caption"] = quality(curate(1, regions={"min_score": RegionSettings().min_score}), truth)
        names = [category["name"] for category in truth["categories"]]
        scores["one caption and categories"] = quality(curate(1, regions={"categories": names}), truth)
        scores["categories alone"] = quality(curate(0), truth)
    ratios = {kind: round(seconds["transformers"][kind] / seconds["pairloom"][kind], 2) for kind in ("wall", "cpu")}
    print(json.dumps({"queries": queries, "seconds": seconds, "speed": ratios, "quality": scores}, indent=1))


if __name__ == "__main__":
    main()
