"""The least cosine between our embeddings and those of an export in Transformers and in open_clip.

python -m benchmarks.export MODEL PHOTO_FOLDER [COUNT]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import open_clip
import torch
from PIL import Image
from transformers import AutoModel, AutoProcessor

from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.models.naflex import NaFlex
from pairloom.trainer.export.export import export
from pairloom.trainer.model.loading import load_model

TEXTS = ["A Red Bicycle.", "Ein Hund LÄUFT über die Straße", "一只狗在草地上奔跑", "ΟΔΟΣ ΑΘΗΝΑΣ", "stone " * 200]
Embeddings = tuple[np.ndarray, np.ndarray]


def in_pairloom(model: str, images: list[Image.Image], texts: list[str]) -> Embeddings:
    encoder = Encoder(load_model(model), Device("cpu"), "float32")
    pixels = np.stack([encoder.preprocessor.prepared(np.asarray(image)) for image in images])
    return encoder.images(pixels), encoder.texts(texts)


@torch.no_grad()
def in_transformers(folder: str, images: list[Image.Image], texts: list[str]) -> Embeddings:
    inputs = AutoProcessor.from_pretrained(folder)(images=images, text=texts, padding="max_length", return_tensors="pt")
    outputs = AutoModel.from_pretrained(folder)(**inputs)
    return outputs.image_embeds.numpy(), outputs.text_embeds.numpy()


@torch.no_grad()
def in_open_clip(folder: str, images: list[Image.Image], texts: list[str], naflex: NaFlex | None) -> Embeddings:
    options = {"use_timm": True, "naflex": True} if naflex else None
    model, _, preprocess = open_clip.create_model_and_transforms(f"local-dir:{folder}", aug_cfg=options)
    if naflex:
        preprocess = preprocess(max_seq_len=naflex.length, patch_size=naflex.patch_size)
    batches = [torch.utils.data.default_collate([preprocess(image)]) for image in images]
    vectors = torch.cat([model.eval().encode_image(batch, normalize=True) for batch in batches])
    tokens = open_clip.get_tokenizer(f"local-dir:{folder}")(texts)
    return vectors.numpy(), model.encode_text(tokens, normalize=True).numpy()


def least_cosines(ours: Embeddings, theirs: Embeddings) -> list[float]:
    return [float((mine * other).sum(1).min()) for mine, other in zip(ours, theirs, strict=True)]


def main(model: str, photos: str, count: str = "10") -> None:
    paths = sorted(Path(photos).rglob("*.jpg"))
    images = [Image.open(path).convert("RGB") for path in paths[:: max(1, len(paths) // int(count))]]
    ours, naflex = in_pairloom(model, images, TEXTS), load_model(model).preprocessor.naflex
    for library in ("transformers", "open_clip"):
        with tempfile.TemporaryDirectory() as folder:
            export(model, folder, format=library)
            arguments = folder, images, TEXTS
            theirs = in_open_clip(*arguments, naflex) if library == "open_clip" else in_transformers(*arguments)
        print("{}: images {:.6f}, texts {:.6f}".format(library, *least_cosines(ours, theirs)))


if __name__ == "__main__":
    main(*sys.argv[1:])
