"""The reference's embeddings: cached in staging as they are computed, and published beside each shard."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import vector_column, vector_matrix
from pairloom.curation.dataset.manifest import Reference


class VectorCache:
    """Vectors by name, kept in a staging folder. Adding some reads none."""

    def __init__(self, store: Store, folder: str) -> None:
        self._store, self._folder = store, folder

    @cached_property
    def _vectors(self) -> dict[str, np.ndarray]:
        vectors: dict[str, np.ndarray] = {}
        for table in map(self._store.read_table, self._store.names(self._folder)):
            vectors.update(zip(table["name"].to_pylist(), vector_matrix(table["vector"]), strict=True))
        return vectors

    def is_empty(self) -> bool:
        return not self._store.names(self._folder)

    def __contains__(self, name: str) -> bool:
        return name in self._vectors

    def __getitem__(self, name: str) -> np.ndarray:
        return self._vectors[name]

    def matrix(self, names: Sequence[str]) -> np.ndarray:
        return np.stack([self._vectors[name] for name in names])

    def missing(self, names: Iterable[str]) -> list[str]:
        return [name for name in dict.fromkeys(names) if name not in self._vectors]

    def add(self, names: list[str], vectors: np.ndarray) -> None:
        # Half precision moves a cosine by less than 0.001, and halves what scorers read.
        vectors = vectors.astype(np.float16)
        self._store.put_table(self._folder, pa.table({"name": names, "vector": vector_column(vectors)}))
        vars(self).pop("_vectors", None)


def embedding_cache(store: Store, reference: Reference, segment: str, kind: str) -> VectorCache:
    """One segment's embeddings of one kind: images by key, or texts by their words in lower case."""
    return VectorCache(store, f"{_folder(reference)}/{segment}/{kind}")


def restore_embeddings(store: Store, reference: Reference, segment: str, samples: pa.Table, vectors: pa.Table) -> None:
    """Fills a segment's cache from its part's published tables."""
    own, own_vectors = (table.filter(pc.equal(samples["home"], segment)) for table in (samples, vectors))
    if texts := [at["text"].lower() for at in pc.list_flatten(own["texts"]).to_pylist() if at["score"] is not None]:
        text_vectors = vector_matrix(pc.list_flatten(own_vectors["text_embeddings"]))
        embedding_cache(store, reference, segment, "text").add(texts, text_vectors)
    if own:
        image_vectors = vector_matrix(own_vectors["image_embedding"])
        embedding_cache(store, reference, segment, "image").add(own["sample"].to_pylist(), image_vectors)


def cached_files(store: Store, reference: Reference, segment: str) -> list[str]:
    return list(store.sizes(f"{_folder(reference)}/{segment}"))


def _folder(reference: Reference) -> str:
    return f"staging/embeddings/{digest(reference.revision, reference.preprocessing, reference.precision)}"


def cosine(image: np.ndarray, text: np.ndarray) -> float:
    return float(np.multiply(image, text, dtype=np.float64).sum())


def embeddings_table(store: Store, reference: Reference, survivors: pa.Table) -> pa.Table:
    """Row for row with the samples. `text_embeddings` follows those of a sample's texts that have a score."""
    samples = survivors.select(["sample", "home", "texts"]).to_pylist()
    segments = {sample["home"] for sample in samples}
    images, texts = (
        {segment: embedding_cache(store, reference, segment, kind) for segment in segments}
        for kind in ("image", "text")
    )
    image_vectors = np.stack([images[sample["home"]][sample["sample"]] for sample in samples])
    by_sample = [
        [texts[sample["home"]][text["text"].lower()] for text in sample["texts"] if text["score"] is not None]
        for sample in samples
    ]
    text_vectors = np.array([vector for vectors in by_sample for vector in vectors], np.float16)
    offsets = np.cumsum([0, *map(len, by_sample)], dtype=np.int32)
    return pa.table(
        {
            "sample": [sample["sample"] for sample in samples],
            "image_embedding": vector_column(image_vectors),
            "text_embeddings": pa.ListArray.from_arrays(
                offsets, vector_column(text_vectors.reshape(-1, image_vectors.shape[1]))
            ),
        }
    )
