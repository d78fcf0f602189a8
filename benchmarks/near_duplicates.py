"""Recall, false merges and speed of `pairloom curate`, beside imagededup and PDQ.

python -m benchmarks.near_duplicates DATA WORK {speed,hashes,recall,look_alikes}... [--peers PYTHON]

DATA holds flickr8k/, photos/, coco/, products/ and receipts/. Thresholds were tuned on the first three Flickr8k
files and on every other native-size photo; edits are made only of the rest.

imagededup's CNN runs with substituted weights (timm's, not torchvision's), which its default threshold of 0.9 was not
chosen for. So `speed` also reports it at the two thresholds that suit this very set best.
"""

import argparse
import io
import json
import shutil
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations, islice
from pathlib import Path
from random import Random

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

import pairloom
from benchmarks.image_edits import EDITS
from benchmarks.ingest import Cost, measure
from benchmarks.look_alikes import LOOK_ALIKES

Pairs = set[frozenset[str]]
COPIES_PER_EDIT_IN_MIXED_SET = 60
SOURCES_FOR_RECALL = 300
PAIRS_PER_LOOK_ALIKE = 100
LOWEST_THRESHOLD = 0.7
# Flickr8k has these twice, as a repeat and as a crop (model-labelled); merging them is no error.
REAL_COPIES = {("2851198725-37b6027625", "3050606344-af711c726c"), ("3640417354-b0b3e4aec9", "3656225270-cdf89e3240")}


def held_out_photos(data: Path) -> dict[str, bytes]:
    native = sorted(data.glob("photos/*/*.jpg"))[1::2] + sorted(data.glob("coco/images/*"))[1::2]
    return {file.stem.replace("_", "-"): file.read_bytes() for file in native} | flickr_photos(data, slice(3, None))


def flickr_photos(data: Path, files: slice) -> dict[str, bytes]:
    tables = [pq.read_table(file, columns=["id", "image"]) for file in sorted(data.glob("flickr8k/*.parquet"))[files]]
    return {row["id"].replace("_", "-"): row["image"] for table in tables for row in table.to_pylist()}


def edited(photo: bytes, edit: str, seed: str) -> bytes:
    return as_jpeg(EDITS[edit](Image.open(io.BytesIO(photo)).convert("RGB"), Random(f"{seed}/{edit}")))


def as_jpeg(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=90)
    return file.getvalue()


def mixed_set(data: Path) -> Iterator[tuple[str, bytes]]:
    """Every photo, product and receipt, and one edited copy of each of about a thousand photos. A copy is NAME_EDIT."""
    photos = held_out_photos(data)
    yield from (photos | flickr_photos(data, slice(3))).items()
    for number, file in enumerate(sorted([*data.glob("products/s*/*"), *data.glob("receipts/*.jpg")])):
        yield f"product-{number}", as_jpeg(Image.open(file).convert("RGB"))
    for name, edit in zip(photos, list(EDITS) * COPIES_PER_EDIT_IN_MIXED_SET, strict=False):
        yield f"{name}_{edit}", edited(photos[name], edit, name)


def recall_set(data: Path) -> Iterator[tuple[str, bytes]]:
    """Every edit of some photos at once, among the other held-out photos."""
    photos = held_out_photos(data)
    yield from photos.items()
    for name in islice(photos, SOURCES_FOR_RECALL):
        yield from ((f"{name}_{edit}", edited(photos[name], edit, name)) for edit in EDITS)


def look_alike_set(data: Path) -> Iterator[tuple[str, bytes]]:
    photos = iter(held_out_photos(data).values())
    for kind, draw in LOOK_ALIKES.items():
        for number in range(PAIRS_PER_LOOK_ALIKE):
            pair = draw(Random(f"unseen/{kind}/{number}"), Image.open(io.BytesIO(next(photos))).convert("RGB"))
            yield from ((f"{kind}-{number}-{side}", as_jpeg(image)) for side, image in enumerate(pair))


def written(folder: Path, files: Iterable[tuple[str, bytes]]) -> Path:
    if not folder.exists():
        unfinished = folder.with_suffix(".unfinished")
        unfinished.mkdir(parents=True, exist_ok=True)
        for name, content in files:
            (unfinished / f"{name}.jpg").write_bytes(content)
        unfinished.rename(folder)
    return folder


def curate(source: Path, out: Path, *options: str) -> Cost:
    command = [str(Path(sys.executable).with_name("pairloom")), "curate", str(source), "--out", str(out), *options]
    return measure(command, out.with_suffix(".log"))


def run_pairloom(folder: Path) -> tuple[Pairs, Cost]:
    out = folder.with_name(f"{folder.name}-dataset")
    shutil.rmtree(out, ignore_errors=True)
    cost = curate(folder, out)
    samples = defaultdict(list)
    for row in pairloom.open_dataset(out).ledger().to_pylist():
        samples[row["sample"] or row["origin"]].append(Path(row["origin"]).stem)
    return {frozenset(pair) for names in samples.values() for pair in combinations(names, 2)}, cost


def run_peer(python: str, peer: str, folder: Path, *outputs: Path) -> tuple[Pairs, Cost]:
    result = folder.with_name(f"{folder.name}-{peer}.json")
    command = [python, "-m", "benchmarks.near_duplicates_peers", peer, *map(str, (folder, result, *outputs))]
    cost = measure(command, result.with_suffix(".log"))
    found = json.loads(result.read_text())
    return {frozenset((Path(name).stem, Path(other).stem)) for name in found for other in found[name]}, cost


def photos_of(pair: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({name.split("_")[0] for name in pair}))


def false_merges(pairs: Iterable[frozenset[str]]) -> list[tuple[str, ...]]:
    return sorted({photos for photos in map(photos_of, pairs) if len(photos) == 2} - REAL_COPIES)


def best_thresholds(embeddings: Path) -> dict[str, Pairs]:
    """Tries every cosine as the threshold. A false merge counts once for each pair of photos, as in `report`."""
    stored = np.load(embeddings)
    names = [Path(name).stem for name in stored["names"]]
    vectors = stored["vectors"] / np.linalg.norm(stored["vectors"], axis=1, keepdims=True)
    cosines = np.triu(vectors @ vectors.T, 1)
    near = sorted(zip(*np.nonzero(cosines >= LOWEST_THRESHOLD), strict=True), key=lambda pair: -cosines[pair])
    pairs = [frozenset((names[first], names[second])) for first, second in near]
    copies, found, wrong, scores, clean = sum("_" in name for name in names), 0, set(), [], 0
    for pair in pairs:
        found += len(photos := photos_of(pair)) == 1 and photos[0] in pair
        wrong.update(false_merges([pair]))
        scores.append(2 * found / (copies + found + len(wrong)))
        clean += not wrong
    counts = {f"its best F1, {max(scores):.3f}": int(np.argmax(scores)) + 1, "its lowest with no false merge": clean}
    return {f"{cosines[near[count - 1]]:.4f} ({title})": set(pairs[:count]) for title, count in counts.items()}


def report(tool: str, folder: Path, pairs: Pairs, cost: Cost) -> None:
    names = [file.stem for file in folder.iterdir()]
    copies = [name.split("_", 1) for name in names if "_" in name]
    found = Counter(edit for photo, edit in copies if frozenset((photo, f"{photo}_{edit}")) in pairs)
    made, wrong = Counter(edit for _, edit in copies), false_merges(pairs)
    products = sum(all(name.startswith("product") for name in pair) for pair in wrong)
    print(f"{tool} on {len(names):,} images: {cost}; {1000 * cost.cpu / len(names):.1f} CPU-ms an image")
    print(f"  recall {found.total() / made.total():.3f}:", ", ".join(f"{e} {found[e] / made[e]:.3f}" for e in EDITS))
    print(f"  F1 {2 * found.total() / (made.total() + found.total() + len(wrong)):.3f}")
    print(
        f"  {len(wrong)} pairs of other photos merged, {products} of them products or receipts: {wrong[:8]}", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="+", choices=["speed", "hashes", "recall", "look_alikes"])
    parser.add_argument("--peers", default=sys.executable, help="a Python that has imagededup and pdqhash")
    arguments = parser.parse_args()
    data, work, parts = arguments.data, arguments.work, arguments.parts
    if "speed" in parts:
        folder = written(work / "mixed", mixed_set(data))
        ours, theirs = run_pairloom(folder), run_peer(arguments.peers, "cnn", folder, work / "cnn.npz")
        report("pairloom", folder, *ours)
        report("imagededup CNN, timm's weights, threshold 0.9 (its default)", folder, *theirs)
        for threshold, pairs in best_thresholds(work / "cnn.npz").items():
            report(f"imagededup CNN, timm's weights, threshold {threshold}", folder, pairs, theirs[1])
        print(
            f"ratio: {theirs[1].cpu / ours[1].cpu:.2f}x in CPU time, {theirs[1].wall / ours[1].wall:.2f}x in wall time"
        )
    if "hashes" in parts:
        folder = written(work / "mixed", mixed_set(data))
        for peer in ("phash", "pdq"):
            report(peer, folder, *run_peer(arguments.peers, peer, folder))
    if "recall" in parts:
        folder = written(work / "recall", recall_set(data))
        report("pairloom", folder, *run_pairloom(folder))
    if "look_alikes" in parts:
        pairs, cost = run_pairloom(written(work / "look-alikes", look_alike_set(data)))
        merged = Counter(min(pair).split("-")[0] for pair in pairs if len({name[:-1] for name in pair}) == 1)
        print(
            f"look-alikes merged, of {PAIRS_PER_LOOK_ALIKE} pairs each ({cost}):", {k: merged[k] for k in LOOK_ALIKES}
        )
        print("merges between pairs:", [sorted(pair) for pair in pairs if len({name[:-1] for name in pair}) == 2])


if __name__ == "__main__":
    main()
