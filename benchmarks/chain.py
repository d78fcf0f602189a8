"""What users chain after img2dataset: imagededup's CNN, and then open_clip to score the pairs that are left.

python -m benchmarks.chain DOWNLOADS MODEL_FOLDER SCORES.json {bfloat16,float32}

Needs imagededup, which is best kept in an environment of its own.
"""

import json
import multiprocessing
import os
import sys
from functools import partial
from pathlib import Path

from PIL import Image

from benchmarks.near_duplicates_peers import cnn

BATCH = 4


def survivors(downloads: Path) -> list[Path]:
    (images := downloads / "images").mkdir()
    for file in downloads.glob("0*/*.jpg"):
        (images / file.name).symlink_to(file.resolve())
    removed: set[str] = set()
    for name, copies in sorted((duplicates := cnn(images)).items()):
        if name not in removed:
            removed.update(copies)
    return [(images / name).resolve() for name in sorted(duplicates.keys() - removed)]


def scores(folder: str, precision: str, files: list[Path]) -> dict[str, float]:
    import open_clip
    import torch

    torch.set_num_threads(1)
    kind, its_name = getattr(torch, precision), {"bfloat16": "pure_bf16", "float32": "fp32"}[precision]
    model, _, preprocess = open_clip.create_model_and_transforms(f"local-dir:{folder}", precision=its_name)
    model, tokenizer, found = model.eval(), open_clip.get_tokenizer(f"local-dir:{folder}"), []
    with torch.inference_mode():
        for some in (files[start : start + BATCH] for start in range(0, len(files), BATCH)):
            images = model.encode_image(torch.stack([preprocess(Image.open(file)) for file in some]).to(kind), True)
            texts = model.encode_text(tokenizer([file.with_suffix(".txt").read_text() for file in some]), True)
            found += (images * texts).sum(1).tolist()
    return dict(zip(map(str, files), found, strict=True))


def main() -> None:
    downloads, model, out, precision = sys.argv[1:]
    files = survivors(Path(downloads))
    # Its best settings: a process for each core, and small batches.
    cores = len(os.sched_getaffinity(0))
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        parts = pool.map(partial(scores, model, precision), [files[n::cores] for n in range(cores)])
    found = dict(pair for part in parts for pair in part.items())
    Path(out).write_text(json.dumps(found))


if __name__ == "__main__":
    main()
