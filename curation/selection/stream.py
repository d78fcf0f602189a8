"""Which pairs a scorer is offered at each step. It depends on the seed and the step alone, so it needs no saving."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.dataset.manifest import Part
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.errors import PairloomError, UsageError
from pairloom.curation.selection.settings import SelectionSettings
from pairloom.curation.tables import vector_matrix

# Samples are shuffled within a window of whole parts, whose tables stay in memory.
WINDOW_SAMPLES = 100_000


class Run(NamedTuple):
    """A range of one part's captioned samples."""

    part: int
    start: int
    stop: int


@dataclass(frozen=True)
class Share:
    """The samples of one scorer, and how many of them go into each super-batch."""

    index: int
    runs: list[Run]
    per_step: int


def shares_of(dataset: Dataset, settings: SelectionSettings, batch_size: int) -> list[Share]:
    """Equal shares, cut by sample, so that any number of shards will do."""
    counts = [part.captioned_count for part in dataset.manifest.parts]
    total = sum(counts)
    if total < batch_size:
        raise UsageError(f"batch_size={batch_size}, but the dataset has only {total:,} samples with a text")
    if settings.scorers > batch_size:
        raise UsageError(f"selection.scorers={settings.scorers} is more than batch_size={batch_size}")
    super_batch = min(total, settings.super_batch(batch_size))
    starts, shares, first = np.cumsum([0, *counts]).tolist(), [], 0
    for index in range(settings.scorers):
        last = first + len(range(index, total, settings.scorers))
        runs = [
            Run(part, max(first, start) - start, min(last, start + count) - start)
            for part, (start, count) in enumerate(zip(starts, counts, strict=False))
            if max(first, start) < min(last, start + count)
        ]
        shares.append(Share(index, runs, len(range(index, super_batch, settings.scorers))))
        first = last
    return shares


class Offer(NamedTuple):
    pairs: pa.Table
    """sample, shard, offset, length, text, lang, reference_score."""
    image_embeddings: np.ndarray | None
    text_embeddings: np.ndarray | None


class _Window(NamedTuple):
    samples: pa.Table
    texts: pa.Table
    text_starts: np.ndarray
    is_english: np.ndarray
    image_embeddings: np.ndarray | None
    text_embeddings: np.ndarray | None


class Stream:
    def __init__(self, dataset: Dataset, share: Share, settings: SelectionSettings, seed: int) -> None:
        self._dataset, self._share, self._settings, self._seed = dataset, share, settings, seed
        # An epoch's remainder is left out, so that no super-batch spans two epochs and holds an image twice.
        self._steps_per_epoch = sum(run.stop - run.start for run in share.runs) // share.per_step
        self._window = lru_cache(2)(self._read_window)
        self._epoch = lru_cache(2)(self._windows_of)
        self._order = lru_cache(2)(self._order_in)

    def offer(self, step: int) -> Offer:
        epoch, step_in_epoch = divmod(step - 1, self._steps_per_epoch)
        windows, starts = self._epoch(epoch)
        first, last = step_in_epoch * self._share.per_step, (step_in_epoch + 1) * self._share.per_step
        rng = self._rng(0, step)
        pieces = []
        for number in range(np.searchsorted(starts, first, "right") - 1, np.searchsorted(starts, last)):
            order = self._order(epoch, number, starts[number + 1] - starts[number])
            rows = order[max(0, first - starts[number]) : last - starts[number]]
            pieces.append(self._pairs(self._window(windows[number]), rows, rng))
        tables, *sides = zip(*pieces, strict=True)
        images, texts = (np.concatenate(side) if self._settings.uses_reference else None for side in sides)
        return Offer(pa.concat_tables(tables), images, texts)

    def _rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, self._share.index, *purpose])

    def _order_in(self, epoch: int, window: int, size: int) -> np.ndarray:
        return self._rng(1, epoch, window).permutation(size)

    def _windows_of(self, epoch: int) -> tuple[list[tuple[Run, ...]], list[int]]:
        windows: list[list[Run]] = []
        starts = [0]
        for index in self._rng(2, epoch).permutation(len(self._share.runs)):
            run = self._share.runs[index]
            if not windows or starts[-1] - starts[-2] >= WINDOW_SAMPLES:
                windows.append([])
                starts.append(starts[-1])
            windows[-1].append(run)
            starts[-1] += run.stop - run.start
        return [tuple(sorted(window)) for window in windows], starts

    def _pairs(self, window: _Window, rows: np.ndarray, rng: np.random.Generator) -> Offer:
        starts, stops = window.text_starts[rows], window.text_starts[rows + 1]
        texts = rng.integers(starts, stops)
        if (share := self._settings.english_share) is not None:
            wants_english, draws = rng.random(len(rows)) < share, rng.random(len(rows))
            for row, (start, stop) in enumerate(zip(starts, stops, strict=True)):
                if len(fitting := np.flatnonzero(window.is_english[start:stop] == wants_english[row])):
                    texts[row] = start + fitting[int(draws[row] * len(fitting))]
        samples, chosen = window.samples.take(rows), window.texts.take(texts)
        pairs = pa.table(samples.columns + chosen.columns, names=samples.column_names + chosen.column_names)
        if window.image_embeddings is None or window.text_embeddings is None:
            return Offer(pairs, None, None)
        return Offer(pairs, window.image_embeddings[rows], window.text_embeddings[texts])

    def _read_window(self, runs: Sequence[Run]) -> _Window:
        tables = pa.concat_tables(
            self._read_part(self._dataset.manifest.parts[run.part]).slice(run.start, run.stop - run.start)
            for run in runs
        ).combine_chunks()
        texts = pa.Table.from_struct_array(pc.list_flatten(tables["texts"]))
        cached = self._settings.uses_reference
        return _Window(
            samples=tables.select(["sample", "shard", "offset", "length"]),
            texts=texts.select(["text", "lang", "score"]).rename_columns({"score": "reference_score"}),
            text_starts=np.r_[0, np.cumsum(pc.list_value_length(tables["texts"]).to_numpy())],
            is_english=pc.equal(texts["lang"], "en").to_numpy(),
            image_embeddings=vector_matrix(tables["image_embedding"]) if cached else None,
            text_embeddings=vector_matrix(pc.list_flatten(tables["text_embeddings"])) if cached else None,
        )

    def _read_part(self, part: Part) -> pa.Table:
        """The part's captioned samples, each with the texts that training may draw."""
        assert part.samples
        store = self._dataset.store
        table = store.read_table(part.samples.path, ["sample", "shard", "offset", "length", "texts"])
        texts = table["texts"].combine_chunks()
        flat = texts.flatten()
        usable = flat.field("score").is_valid() if part.embeddings else pc.not_equal(flat.field("kind"), "ocr")
        counts = np.bincount(texts.value_parent_indices().filter(usable).to_numpy(), minlength=len(table))
        table = table.drop_columns("texts").append_column(
            "texts", pa.ListArray.from_arrays(np.r_[0, counts.cumsum()].astype(np.int32), flat.filter(usable))
        )
        if part.embeddings and self._settings.uses_reference:
            embeddings = store.read_table(part.embeddings.path, ["image_embedding", "text_embeddings"])
            for name in embeddings.column_names:
                table = table.append_column(name, embeddings[name])
        table = table.filter(counts > 0)
        if len(table) != part.captioned_count:
            raise PairloomError(f"{store.url(part.samples.path)} disagrees with its manifest; run `pairloom verify`")
        return table
