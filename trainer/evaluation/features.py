"""Embeddings of evaluation images, texts and labels."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np

from pairloom.curation.errors import PairloomError, RowFailure, UsageError
from pairloom.curation.images.decode import decode
from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.progress import progress_bar, say
from pairloom.trainer.students import load_model

Location = str | os.PathLike[str]
DEFAULT_TEMPLATES = ("this is a photo of {}.",)
_CHUNK = 64


def load_encoder(model: Location, device: str, precision: str) -> Encoder:
    return Encoder(load_model(os.fspath(model)), Device(device), precision)


def embed_images(encoder: Encoder, files: Iterable[bytes | RowFailure], total: int) -> tuple[np.ndarray, np.ndarray]:
    """Gives the embeddings of the files that could be read, and a mask of which those are."""
    failures: Counter[str] = Counter()

    def pixels(file: bytes | RowFailure) -> np.ndarray | RowFailure:
        try:
            return file if isinstance(file, RowFailure) else encoder.preprocessor.square(decode(file))
        except RowFailure as failure:
            return failure

    vectors, readable = [], []
    with ThreadPoolExecutor() as pool, progress_bar("Embedding images", total, "images") as bar:
        for chunk in _chunks(files, _CHUNK):
            results = list(pool.map(pixels, chunk))
            failures.update(result.reason for result in results if isinstance(result, RowFailure))
            readable += [not isinstance(result, RowFailure) for result in results]
            if images := [result for result in results if not isinstance(result, RowFailure)]:
                vectors.append(encoder.images(np.stack(images)))
            bar.update(len(chunk))
    causes = ", ".join(f"{count:,} {reason}" for reason, count in failures.most_common())
    if not vectors:
        raise PairloomError(f"there is no image to evaluate on{f' ({causes})' if causes else ''}")
    if failures:
        say(f"Left out, because they cannot be read: {causes}.")
    return np.concatenate(vectors), np.array(readable)


def embed_texts(encoder: Encoder, texts: Sequence[str]) -> np.ndarray:
    rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
    vectors = []
    with progress_bar("Embedding texts", len(rows), "texts") as bar:
        for chunk in _chunks(rows, 4 * _CHUNK):
            vectors.append(encoder.texts(chunk))
            bar.update(len(chunk))
    return np.concatenate(vectors)[[rows[text] for text in texts]]


def checked_templates(templates: Sequence[str] | None) -> Sequence[str]:
    for template in templates or ():
        if "{}" not in template:
            raise UsageError(f"the template {template!r} has no {{}} for the label")
    return templates or DEFAULT_TEMPLATES


def embed_labels(encoder: Encoder, labels: Sequence[str], templates: Sequence[str]) -> np.ndarray:
    """The mean over the templates, of unit length again."""
    prompts = [template.replace("{}", label) for label in labels for template in templates]
    means = embed_texts(encoder, prompts).reshape(len(labels), len(templates), -1).mean(1)
    return means / np.linalg.norm(means, axis=1, keepdims=True)


def _chunks(items: Iterable, size: int) -> Iterator[list]:
    iterator = iter(items)
    return iter(lambda: list(islice(iterator, size)), [])
