"""Some of a dataset's samples in memory, with the texts, regions and embeddings that training may draw."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.tables import vector_matrix, with_columns
from pairloom.curation.dataset.manifest import Part
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.dataset.schemas import REGIONS
from pairloom.curation.selection.embedded import Embedded, joined
from pairloom.curation.selection.marks import text_marks
from pairloom.curation.selection.mixture import Mixture
from pairloom.curation.selection.settings import SelectionSettings
from pairloom.curation.selection.shares import Span, usable_in

_ADDRESS = ["sample", "shard", "offset", "length"]
_SAMPLE_COLUMNS = [*_ADDRESS, "source"]
_PARTS_AT_ONCE = 4
NO_TEXT = {"text": "", "lang": "und", "mark": -1}
# Of a language without a share: its text is drawn only from a sample that has no other.
_LAST_RESORT = 1e-6


class Offer(NamedTuple):
    pairs: pa.Table
    """sample, shard, offset, length, source, regions, text, lang, mark, reference_score."""
    reference: Embedded | None

    def rows(self, rows: np.ndarray) -> "Offer":
        return Offer(self.pairs.take(rows), self.reference.rows(rows) if self.reference else None)


def concatenated(offers: Sequence[Offer]) -> Offer:
    embedded = [offer.reference for offer in offers if offer.reference]
    return Offer(pa.concat_tables(offer.pairs for offer in offers), joined(embedded) if embedded else None)


class SourceFilter(NamedTuple):
    """The samples whose source matches this one of the names first. The number after the last stands for none."""

    names: tuple[str, ...]
    number: int


def first_match(paths: Sequence[str] | pa.ChunkedArray, names: Sequence[str], at_end: bool = False) -> np.ndarray:
    """For each path, the number of the first name that fits it or, unless `at_end`, a folder that it lies in."""
    encoded = (paths.combine_chunks() if isinstance(paths, pa.ChunkedArray) else pa.array(paths)).dictionary_encode()

    def fits(path: str, name: str) -> bool:
        path, name = f"/{path.strip('/')}/", f"/{name.removeprefix('./').strip('/')}/"
        return (path.endswith(name) if at_end else name in path) or fnmatchcase(path, f"*{name}" + "*" * (not at_end))

    distinct = encoded.dictionary.to_pylist()
    firsts = [next((index for index, name in enumerate(names) if fits(path, name)), len(names)) for path in distinct]
    return np.array(firsts, int)[encoded.indices.to_numpy()]


def usable_sources(dataset: Dataset, part: int, settings: SelectionSettings) -> pa.ChunkedArray:
    return _read_part(dataset, dataset.manifest.parts[part], settings, with_embeddings=False)["source"]


class Samples:
    def __init__(
        self,
        dataset: Dataset,
        spans: Sequence[Span],
        settings: SelectionSettings,
        with_embeddings: bool = True,
        sources: SourceFilter | None = None,
    ) -> None:
        """It holds the reference's embeddings only if the policy uses them, too."""
        with_embeddings = with_embeddings and settings.uses_cache

        def read(span: Span) -> pa.Table:
            part = _read_part(dataset, dataset.manifest.parts[span.part], settings, with_embeddings)
            rows = (
                np.flatnonzero(first_match(part["source"], sources.names) == sources.number)
                if sources
                else range(len(part))
            )
            return part.take(np.array(rows[span.start : span.stop]))

        with ThreadPoolExecutor(_PARTS_AT_ONCE) as pool:
            table = pa.concat_tables(pool.map(read, spans)).combine_chunks()
        self._samples = table.select([*_SAMPLE_COLUMNS, "regions"])
        texts = pa.Table.from_struct_array(pc.list_flatten(table["texts"]))
        self._texts = texts.select(["text", "lang", "mark", "score"]).rename_columns({"score": "reference_score"})
        self._text_starts = np.r_[0, np.cumsum(pc.list_value_length(table["texts"]).to_numpy())]
        self._weight_before = np.r_[0, np.cumsum(self._text_weights(Mixture.asked_for(settings)))]
        self._cached = None
        if with_embeddings:
            pinned = dataset.manifest.reference
            assert pinned
            vectors = vector_matrix(table["image_embedding"]), vector_matrix(pc.list_flatten(table["text_embeddings"]))
            self._cached = *vectors, pinned.scale, pinned.bias

    def __len__(self) -> int:
        return len(self._samples)

    @property
    def text_count(self) -> int:
        return len(self._texts)

    def addresses(self, rows: np.ndarray) -> pa.Table:
        return self._samples.select(_ADDRESS).take(rows)

    def offer(self, rows: np.ndarray, rng: np.random.Generator) -> Offer:
        """These samples, each with one of its texts."""
        starts, stops = self._text_starts[rows], self._text_starts[rows + 1]
        drawn = rng.uniform(self._weight_before[starts], self._weight_before[stops])
        texts = (np.searchsorted(self._weight_before, drawn, "right") - 1).clip(starts, stops - 1)
        samples, chosen = self._samples.take(rows), self._texts.take(texts)
        pairs = pa.table(samples.columns + chosen.columns, names=samples.column_names + chosen.column_names)
        if not self._cached:
            return Offer(pairs, None)
        image_vectors, text_vectors, scale, bias = self._cached
        return Offer(pairs, Embedded(image_vectors[rows], text_vectors[texts], scale, bias))

    def _text_weights(self, mixture: Mixture) -> np.ndarray:
        """A sample with texts in several languages offers them as the mixture wants, however many it has of each."""
        if not mixture.shares:
            return np.ones(len(self._texts))
        groups, owners = (
            mixture.groups(self._texts["lang"]),
            np.repeat(np.arange(len(self)), np.diff(self._text_starts)),
        )
        _, slots, alike = np.unique(owners * len(mixture.shares) + groups, return_inverse=True, return_counts=True)
        return np.maximum(mixture.shares, _LAST_RESORT)[groups] / alike[slots]


def source_files(sources: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without the row or member."""
    return pc.replace_substring_regex(sources, "(?s)#.*", "")


def _read_part(dataset: Dataset, part: Part, settings: SelectionSettings, with_embeddings: bool) -> pa.Table:
    """The part's usable samples, each with the texts that training may draw."""
    assert part.samples
    store = dataset.store
    table = store.read_checked_table(part.samples, [*_SAMPLE_COLUMNS, "texts"])
    texts = table["texts"].combine_chunks()
    flat = texts.flatten()
    flat = pa.StructArray.from_arrays([*flat.flatten(), text_marks(texts)], [*flat.type.names, "mark"])
    usable = flat.field("score").is_valid() if part.embeddings else pc.not_equal(flat.field("kind"), "ocr")
    flat, owners = flat.filter(usable), texts.value_parent_indices().filter(usable).to_numpy()
    if settings.uncaptioned:
        silent = np.setdiff1d(np.arange(len(table)), owners)
        blanks = pa.array([NO_TEXT] * len(silent), flat.type)
        flat, owners = pa.concat_arrays([flat, blanks]), np.r_[owners, silent]
    regions = store.read_checked_table(part.regions).cast(REGIONS) if part.regions else REGIONS.empty_table()
    table = with_columns(
        table,
        source=source_files(table["source"]),
        texts=_lists_by_owner(flat, owners, len(table)),
        regions=_lists_by_owner(
            regions.drop_columns("sample").to_struct_array().combine_chunks(),
            pc.index_in(regions["sample"], table["sample"].combine_chunks()).to_numpy(),
            len(table),
        ),
    )
    if part.embeddings and with_embeddings:
        embeddings = store.read_checked_table(part.embeddings, ["image_embedding", "text_embeddings"])
        table = with_columns(table, **dict(zip(embeddings.column_names, embeddings.columns, strict=True)))
    table = table.take(np.unique(owners))
    if len(table) != usable_in(part, settings):
        raise PairloomError(f"{store.url(part.samples.path)} disagrees with its manifest; run `pairloom verify`")
    return table


def _lists_by_owner(values: pa.Array, owners: np.ndarray, count: int) -> pa.ListArray:
    offsets = np.r_[0, np.bincount(owners, minlength=count).cumsum()].astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values.take(np.argsort(owners, kind="stable")))
