"""What the detector computed, kept so that new thresholds, texts or categories encode no image again."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import runs, vector_column, vector_matrix
from pairloom.curation.dataset.embeddings import VectorCache
from pairloom.curation.dataset.manifest import PinnedDetector
from pairloom.curation.regions.boxes import Candidates

FOLDER = "staging/detections"


class CandidateCache:
    """One segment's candidates: a row for each box, under its sample's key in `name`. Read a file at a time."""

    def __init__(self, store: Store, detector: PinnedDetector, segment: str) -> None:
        self._store, self._folder = store, _folder(detector, segment, "image")

    def keys(self) -> set[str]:
        tables = (self._store.read_table(path, ["name"]) for path in self._store.names(self._folder))
        return {key for table in tables for key in table["name"].unique().to_pylist()}

    def items(self) -> Iterator[tuple[str, Candidates]]:
        for table in map(self._store.read_table, self._store.names(self._folder)):
            boxes, directions = vector_matrix(table["boxes"]), vector_matrix(table["directions"])
            columns = boxes, directions, table["scales"].to_numpy(), table["biases"].to_numpy()
            for rows in runs(table["name"]):
                yield table["name"][rows.start].as_py(), Candidates(*(column[rows] for column in columns))

    def add(self, found: Mapping[str, Candidates]) -> None:
        names = [key for key, candidates in found.items() for _ in candidates.boxes]
        boxes, directions, scales, biases = map(np.concatenate, zip(*found.values(), strict=True))
        columns = [pa.array(names, pa.string()), vector_column(boxes), vector_column(directions), scales, biases]
        self._store.put_table(self._folder, pa.table(columns, ["name", *Candidates._fields]))


def phrase_cache(store: Store, detector: PinnedDetector, segment: str) -> VectorCache:
    return VectorCache(store, _folder(detector, segment, "text"))


def _folder(detector: PinnedDetector, segment: str, kind: str) -> str:
    return f"{FOLDER}/{digest(detector.revision, detector.precision)}/{segment}/{kind}"
