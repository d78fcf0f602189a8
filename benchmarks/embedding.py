"""The embedding stage beside Transformers' documented use of the same model, on the same pairs.

    python -m benchmarks.embedding PAIRS.parquet [--images 200]

Each side starts cold, in new processes, and its time includes imports and loading the model.
"""

import argparse
import io
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import pairloom
from pairloom.curation.core.tables import vector_matrix
from pairloom.curation.models.locating import DEFAULT_REFERENCE


def run_peer(folder: Path, model_name: str) -> None:
    from benchmarks.transformers_peer import Peer

    peer, rows = Peer(model_name), pq.read_table(folder / "pairs.parquet").to_pylist()
    images = peer.images([io.BytesIO(row["image"]) for row in rows])
    np.savez(folder / "peer.npz", images=images, texts=peer.texts([c["text"] for row in rows for c in row["captions"]]))


def write_stored_pairs(dataset: pairloom.Dataset, path: Path) -> None:
    """The peer gets the stored JPEGs and the cleaned texts, so that both sides do the same work."""
    samples = dataset.samples()
    pq.write_table(pa.table({"image": dataset.jpegs(samples), "captions": samples["texts"]}), path)


def cosines(dataset: pairloom.Dataset, peer: dict[str, np.ndarray]) -> dict[str, float]:
    table = pa.concat_tables(dataset.store.read_table(part.embeddings.path) for part in dataset.manifest.parts)
    ours = {"images": table["image_embedding"], "texts": pc.list_flatten(table["text_embeddings"])}
    vectors = {side: vector_matrix(column).astype(np.float32) for side, column in ours.items()}
    owners = pc.list_parent_indices(table["text_embeddings"].combine_chunks()).to_numpy()
    our_scores, their_scores = ((both["images"][owners] * both["texts"]).sum(1) for both in (vectors, peer))
    return {
        f"{name}_cosine_{side}": float(f((vectors[side] * peer[side]).sum(1)))
        for side in ours
        for name, f in (("min", min), ("mean", np.mean))
    } | {"largest_score_difference": float(abs(our_scores - their_scores).max())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a Parquet file with `image` bytes and `captions`")
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--texts-per-image", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--model", default=DEFAULT_REFERENCE)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        run_peer(arguments.source, arguments.model)
        return

    rows = pq.read_table(arguments.source).slice(0, arguments.images).to_pylist()
    for number, row in enumerate(rows):
        # A different pick for each image, which brings in every language.
        row["captions"] = [
            row["captions"][(number + 5 * n) % len(row["captions"])] for n in range(arguments.texts_per_image)
        ]
    seconds: dict[str, list[float]] = {"pairloom": [], "transformers": []}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        pq.write_table(pa.Table.from_pylist(rows), folder / "source.parquet")
        settings = {"embed.model": arguments.model, "embed.precision": arguments.precision, "dedup.near": False}
        for attempt in range(arguments.rounds):
            dataset = pairloom.curate(folder / "source.parquet", folder / str(attempt), embed=True, settings=settings)
            seconds["pairloom"].append(sum(dataset.report()["seconds"][stage] for stage in ("Embedding", "Scoring")))
            write_stored_pairs(dataset, folder / "pairs.parquet")
            started = time.monotonic()
            subprocess.run(
                [sys.executable, "-m", __spec__.name, scratch, "--peer", "--model", arguments.model], check=True
            )
            seconds["transformers"].append(time.monotonic() - started)
        agreement = cosines(dataset, np.load(folder / "peer.npz"))
    ratio = min(seconds["transformers"]) / min(seconds["pairloom"])
    print(json.dumps({"images": len(rows), "seconds": seconds, "ratio": ratio} | agreement, indent=1))


if __name__ == "__main__":
    main()
