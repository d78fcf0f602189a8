"""Evaluation images as a model's input, and embeddings of images and texts."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np

from pairloom.curation.core.errors import PairloomError, RowFailure
from pairloom.curation.core.locations import Location
from pairloom.curation.core.progress import progress_bar, say
from pairloom.curation.images.decode import decode
from pairloom.curation.models.devices import Device
from pairloom.curation.models.encoder import Encoder
from pairloom.curation.models.inputs import Preprocessor
from pairloom.curation.models.siglip import Siglip
from pairloom.trainer.model.loading import load_model

File = bytes | RowFailure
_CHUNK = 64


def load_encoder(model: Location, device: str, precision: str) -> Encoder:
    return evaluating_encoder(load_model(os.fspath(model)), Device(device), precision)


def evaluating_encoder(model: Siglip, device: Device, precision: str = "auto") -> Encoder:
    """int8 only if it is asked for: on a small set, each near tie that its rounding turns shows in the score."""
    return Encoder(model, device, device.float_precision(precision))


def pixel_batches(
    preprocessor: Preprocessor, files: Iterable[File], total: int
) -> Iterator[tuple[list[int], np.ndarray]]:
    """The numbers of the files that could be read, and their pixels."""
    for images in readable_batches(lambda file: preprocessor.prepared(decode(file)), files, total):
        yield list(images), np.stack(list(images.values()))


def readable_batches[T](decode: Callable[[bytes], T], files: Iterable[File], total: int) -> Iterator[dict[int, T]]:
    """Decoded images by the numbers of their files. Those that cannot be read are counted on standard error."""

    def read(file: File) -> T | RowFailure:
        try:
            return file if isinstance(file, RowFailure) else decode(file)
        except RowFailure as failure:
            return failure

    failures, seen = Counter[str](), 0
    with ThreadPoolExecutor() as pool, progress_bar("Encoding images", total, "images") as bar:
        for chunk in _chunks(files, _CHUNK):
            results = dict(enumerate(pool.map(read, chunk), seen))
            failures.update(result.reason for result in results.values() if isinstance(result, RowFailure))
            if images := {number: result for number, result in results.items() if not isinstance(result, RowFailure)}:
                yield images
            seen += len(chunk)
            bar.update(len(chunk))
    causes = ", ".join(f"{count:,} {reason}" for reason, count in failures.most_common())
    if failures.total() == seen:
        raise PairloomError(f"there is no image to evaluate on{f' ({causes})' if causes else ''}")
    if failures:
        say(f"Left out, because they cannot be read: {causes}.")


def embed_images(encoder: Encoder, files: Iterable[File], total: int) -> tuple[np.ndarray, np.ndarray]:
    """Gives the embeddings of the files that could be read, and the numbers of those files."""
    batches = [(encoder.images(pixels), read) for read, pixels in pixel_batches(encoder.preprocessor, files, total)]
    vectors, numbers = map(np.concatenate, zip(*batches, strict=True))
    return vectors, numbers


def embed_texts(encoder: Encoder, texts: Sequence[str]) -> np.ndarray:
    rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
    vectors = []
    with progress_bar("Embedding texts", len(rows), "texts") as bar:
        for chunk in _chunks(rows, 4 * _CHUNK):
            vectors.append(encoder.texts(chunk))
            bar.update(len(chunk))
    return np.concatenate(vectors)[[rows[text] for text in texts]]


def _chunks(items: Iterable, size: int) -> Iterator[list]:
    iterator = iter(items)
    return iter(lambda: list(islice(iterator, size)), [])
