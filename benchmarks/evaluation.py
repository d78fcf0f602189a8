"""`eval retrieval` and `eval zeroshot` beside the same scores worked out plainly from Transformers' embeddings.

python -m benchmarks.evaluation PAIRS.parquet CLASS_FOLDERS [--images 250]
"""

import argparse
import io
import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import pairloom
from benchmarks.transformers_peer import Peer
from pairloom.curation.models.locating import DEFAULT_REFERENCE


def peer_retrieval(peer: Peer, rows: list[dict]) -> dict[str, dict[str, float]]:
    """Each row has at most one caption in a language."""
    images, scores = peer.images([io.BytesIO(row["image"]) for row in rows]), {}
    for lang in {caption["lang"] for row in rows for caption in row["captions"]}:
        texts = {n: c["text"] for n, row in enumerate(rows) for c in row["captions"] if c["lang"] == lang}
        cosines = images[list(texts)] @ peer.texts(list(texts.values())).T
        ways = {"image_to_text": cosines, "text_to_image": cosines.T}
        ranks = {way: (matrix > np.diag(matrix)[:, None]).sum(1) for way, matrix in ways.items()}
        scores[lang] = {f"{way}_r{k}": float((ranks[way] < k).mean()) for way in ranks for k in (1, 5, 10)}
    return scores


def peer_top1(peer: Peer, folder: Path) -> float:
    files = sorted(folder.glob("*/*.jpg"))
    classes = sorted({file.parent.name for file in files})
    labels = peer.texts([f"This is a photo of {name.replace('_', ' ')}." for name in classes])
    guesses = (peer.images(files) @ labels.T).argmax(1)
    return float(np.mean([classes[guess] == file.parent.name for guess, file in zip(guesses, files, strict=True)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path, help="a Parquet file with `image` bytes and `captions`")
    parser.add_argument("classes", type=Path)
    parser.add_argument("--images", type=int, default=250)
    parser.add_argument("--languages", nargs="+", default=["en", "de", "zh"])
    parser.add_argument("--model", default=DEFAULT_REFERENCE)
    arguments = parser.parse_args()

    rows = pq.read_table(arguments.pairs).slice(0, arguments.images).to_pylist()
    for row in rows:
        row["captions"] = list({c["lang"]: c for c in row["captions"] if c["lang"] in arguments.languages}.values())
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(pa.Table.from_pylist(rows), source := Path(folder, "pairs.parquet"))
        ours = pairloom.evaluate_retrieval(arguments.model, source)
    top1 = pairloom.evaluate_zeroshot(arguments.model, arguments.classes)["top1"]
    peer = Peer(arguments.model)
    theirs = peer_retrieval(peer, rows)
    scores = {
        f"{lang} {name}": (ours[lang][name], theirs[lang][name]) for lang in sorted(theirs) for name in theirs[lang]
    }
    scores["zero-shot top1"] = top1, peer_top1(peer, arguments.classes)
    for name, (mine, other) in scores.items():
        print(f"{name:24} pairloom {mine:.4f}  transformers {other:.4f}")
    print(json.dumps({"largest_difference": max(abs(mine - other) for mine, other in scores.values())}))


if __name__ == "__main__":
    main()
