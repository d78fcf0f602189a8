"""Divides the data of a run into pools: one for each dataset or source that has a share of the batches."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from pairloom.curation.core.errors import UsageError
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.selection.samples import SourceFilter, first_match, usable_sources
from pairloom.curation.selection.settings import SelectionSettings
from pairloom.curation.selection.shares import Span, split_samples

_PARTS_AT_ONCE = 16


@dataclass(frozen=True)
class Pool:
    """Samples that are offered in passes of their own."""

    dataset: Dataset
    spans: list[Span]
    name: str | None = None
    """As `selection.sources` has it."""
    sources: SourceFilter | None = None

    @property
    def size(self) -> int:
        return sum(span.size for span in self.spans)


def pools_of(
    datasets: Sequence[Dataset], settings: SelectionSettings, batch_size: int
) -> tuple[list[Pool], tuple[float, ...]]:
    """With their shares. What has no name divides the rest by size. Samples are held out of the first dataset."""
    weights, whole = settings.source_weights, settings.model_copy(update={"held_out": 0})
    names = tuple(weights)
    named = (
        first_match([dataset.url for dataset in datasets], names, at_end=True) if len(datasets) > 1 else [len(names)]
    )
    of_sources = tuple(name for index, name in enumerate(names) if index not in named)
    pools = []
    for number, (dataset, index) in enumerate(zip(datasets, named, strict=True)):
        spans, _ = split_samples(dataset, whole if number else settings)
        if index < len(names) or not of_sources:
            pools.append(Pool(dataset, spans, (*names, None)[index]))
        else:
            pools += _by_source(dataset, spans, of_sources, settings)
    sizes = {name: sum(pool.size for pool in pools if pool.name == name) for name in (*names, None)}
    if unknown := [name for name in names if not sizes[name]]:
        known = [source.location for dataset in datasets for source in dataset.manifest.sources]
        raise UsageError(
            f"selection.sources names {unknown[0]}, which has no sample to train on; the data comes from "
            + ", ".join([dataset.url for dataset in datasets if len(datasets) > 1] + known[:10])
        )
    due = dict(zip(sizes, [*weights.values(), max(0.0, round(1 - sum(weights.values()), 6))], strict=True))
    if not (pools := [pool for pool in pools if pool.size and due[pool.name]]):
        raise UsageError("selection.sources leaves nothing to train on")
    shares = np.array([due[pool.name] * pool.size / sizes[pool.name] for pool in pools])
    shares /= shares.sum()
    for pool, needed in zip(pools, np.ceil((shares * batch_size).round(6)), strict=True):
        if pool.size < needed:
            name = pool.name or f"the rest of {pool.dataset.url}"
            raise UsageError(f"each batch needs {needed:,.0f} samples of {name}, which has only {pool.size:,}")
    return pools, tuple(shares.tolist())


def _by_source(dataset: Dataset, spans: list[Span], names: tuple[str, ...], settings: SelectionSettings) -> list[Pool]:
    """Only the parts' tables tell which sources they hold."""

    def counts(span: Span) -> np.ndarray:
        sources = usable_sources(dataset, span.part, settings)[: span.stop]
        return np.bincount(first_match(sources, names), minlength=len(names) + 1)

    with ThreadPoolExecutor(_PARTS_AT_ONCE) as threads:
        by_part = list(threads.map(counts, spans))
    pools = []
    for index, name in enumerate((*names, None)):
        own = [
            Span(span.part, 0, int(count[index])) for span, count in zip(spans, by_part, strict=True) if count[index]
        ]
        pools.append(Pool(dataset, own, name, SourceFilter(names, index)))
    return pools
