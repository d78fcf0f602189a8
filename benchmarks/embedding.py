"""`pairloom curate --embed` beside a Transformers script, on the same stored photos and texts.

    python -m benchmarks.embedding COCO_FOLDER [--photos 100] [--avx2] [--only SIDE:PRECISION...]

Each contender is a whole process on all cores, so its time includes imports and loading the model. Ours also scores
the pairs and publishes a version. Cosines are to Transformers' vectors in float32.
"""

import argparse
import io
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import pairloom
from benchmarks.regions import write_source
from benchmarks.timing import PAIRLOOM, measure
from pairloom.curation.core.tables import vector_matrix
from pairloom.curation.models.locating import DEFAULT_REFERENCE

AVX2_ALONE = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
}
Vectors = dict[str, np.ndarray]


def run_peer(folder: Path, precision: str) -> None:
    from benchmarks.transformers_peer import Peer

    peer, rows = Peer(DEFAULT_REFERENCE, precision), pq.read_table(folder / "stored.parquet").to_pylist()
    images = peer.images([io.BytesIO(row["image"]) for row in rows])
    np.savez(folder / "peer.npz", images=images, texts=peer.texts([c["text"] for row in rows for c in row["captions"]]))


def stored_vectors(dataset: pairloom.Dataset) -> Vectors:
    table = pa.concat_tables(dataset.store.read_table(part.embeddings.path) for part in dataset.manifest.parts)
    columns = {"images": table["image_embedding"], "texts": pc.list_flatten(table["text_embeddings"])}
    return {side: vector_matrix(column).astype(np.float32) for side, column in columns.items()}


def agreement(found: Vectors, exact: Vectors) -> str:
    cosines = {side: (found[side] * exact[side]).sum(1) for side in exact}
    return "; ".join(f"{side} least {each.min():.4f}, mean {each.mean():.4f}" for side, each in cosines.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path, help="has images/ and captions.json")
    parser.add_argument("--photos", type=int, default=100)
    parser.add_argument("--texts-per-photo", type=int, default=2)
    parser.add_argument("--avx2", action="store_true", help="cap both sides' instructions")
    parser.add_argument(
        "--only", nargs="+", metavar="SIDE:PRECISION", help="such as transformers:float32 pairloom:auto"
    )
    parser.add_argument("--peer", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        run_peer(arguments.coco, arguments.peer)
        return

    os.environ.update(AVX2_ALONE if arguments.avx2 else {})
    floats = ["float32"] if arguments.avx2 else ["float32", "bfloat16"]

    def chosen(side: str, fastest: str) -> list[str]:
        return [each for each in (*floats, fastest) if not arguments.only or f"{side}:{each}" in arguments.only]

    with tempfile.TemporaryDirectory() as scratch:
        folder, log = Path(scratch), Path(scratch, "log")
        source = write_source(arguments.coco, folder / "source.parquet", arguments.texts_per_photo, arguments.photos)
        dataset = pairloom.curate(source, folder / "plain", settings={"dedup.near": False})
        samples = dataset.samples()
        pq.write_table(
            pa.table({"image": dataset.jpegs(samples), "captions": samples["texts"]}), folder / "stored.parquet"
        )
        exact: Vectors = {}
        for precision in chosen("transformers", "int8"):
            cost = measure([sys.executable, "-m", __spec__.name, scratch, "--peer", precision], log)
            exact = dict(np.load(folder / "peer.npz")) if precision == "float32" else exact
            print(f"transformers {precision}: {cost}; {agreement(np.load(folder / 'peer.npz'), exact)}", flush=True)
        for precision in chosen("pairloom", "auto"):
            out = shutil.copytree(folder / "plain", folder / precision)
            cost = measure([PAIRLOOM, "curate", "--out", out, "--embed", f"--set=embed.precision={precision}"], log)
            found = stored_vectors(pairloom.open_dataset(out))
            print(f"pairloom {precision}: {cost}; {agreement(found, exact)}", flush=True)


if __name__ == "__main__":
    main()
