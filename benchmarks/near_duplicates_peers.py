"""Runs one peer over a folder as its users would, and writes the pairs of file names that it calls duplicates.

python -m benchmarks.near_duplicates_peers {cnn,phash,pdq} FOLDER PAIRS.json [EMBEDDINGS.npz]

Needs imagededup and pdqhash, which are best kept in an environment of their own.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

Duplicates = dict[str, list[str]]


def cnn(folder: Path, embeddings: Path | None = None) -> Duplicates:
    """imagededup's network, preprocessing and default threshold, with timm's weights in place of torchvision's."""
    import timm
    import torch
    from imagededup.methods import CNN
    from imagededup.utils.models import CustomModel, MobilenetV3

    network = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True).eval()
    features = torch.nn.Sequential(
        network.conv_stem, network.bn1, network.blocks, network.global_pool, torch.nn.Flatten()
    )
    model = CustomModel(name="timm_mobilenet_v3_small", model=features, transform=MobilenetV3.transform)
    encoder = CNN(verbose=False, model_config=model)
    encodings = encoder.encode_images(image_dir=folder)
    if embeddings:
        np.savez(embeddings, names=list(encodings), vectors=np.array(list(encodings.values())))
    return encoder.find_duplicates(encoding_map=encodings)


def phash(folder: Path) -> Duplicates:
    from imagededup.methods import PHash

    return PHash(verbose=False).find_duplicates(image_dir=folder)


def pdq(folder: Path) -> Duplicates:
    """All eight orientations, at the recommended distance of 31."""
    import faiss
    import pdqhash

    files = sorted(folder.iterdir())
    hashes = [pdqhash.compute_dihedral(np.asarray(Image.open(file).convert("RGB")))[0] for file in files]
    packed = np.packbits(np.array(hashes, np.uint8), axis=2)
    index = faiss.IndexBinaryFlat(256)
    index.add(np.ascontiguousarray(packed[:, 0]))
    limits, _, found = index.range_search(packed.reshape(-1, 32), 32)
    return {
        file.name: [files[other].name for other in set(found[limits[8 * n] : limits[8 * n + 8]]) - {n}]
        for n, file in enumerate(files)
    }


PEERS: dict[str, Callable[..., Duplicates]] = {"cnn": cnn, "phash": phash, "pdq": pdq}

if __name__ == "__main__":
    peer, folder, pairs, *embeddings = sys.argv[1:]
    Path(pairs).write_text(json.dumps(PEERS[peer](*map(Path, [folder, *embeddings]))))
