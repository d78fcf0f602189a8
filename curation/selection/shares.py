"""Which of a dataset's samples a run may be offered."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pairloom.curation.core.errors import UsageError
from pairloom.curation.dataset.manifest import Part
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.selection.settings import SelectionSettings


class Span(NamedTuple):
    """A range of those of a part's samples that can be offered."""

    part: int
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


def usable_in(part: Part, settings: SelectionSettings) -> int:
    return part.sample_count if settings.uncaptioned else part.captioned_count


def usable_count(datasets: Sequence[Dataset], settings: SelectionSettings) -> int:
    return sum(usable_in(part, settings) for dataset in datasets for part in dataset.manifest.parts)


def split_samples(dataset: Dataset, settings: SelectionSettings) -> tuple[list[Span], list[Span]]:
    """The samples to train on, and those held out: the same share from the end of each part."""
    counts = [usable_in(part, settings) for part in dataset.manifest.parts]
    held = np.diff(np.cumsum([0, *counts]) * settings.held_out // max(1, sum(counts))).tolist()
    kept = [Span(part, 0, count - out) for part, (count, out) in enumerate(zip(counts, held, strict=True))]
    rest = [Span(span.part, span.stop, counts[span.part]) for span in kept]
    return [span for span in kept if span.size], [span for span in rest if span.size]


def check_size(datasets: Sequence[Dataset], settings: SelectionSettings, batch_size: int) -> None:
    if (total := usable_count(datasets, settings)) < batch_size + settings.held_out:
        kind = "" if settings.uncaptioned else " with a text"
        held = f", of which {settings.held_out:,} are held out" if settings.held_out else ""
        raise UsageError(f"batch_size={batch_size}, but the dataset has only {total:,} samples{kind}{held}")
    if len({dataset.url for dataset in datasets}) < len(datasets):
        raise UsageError("name each dataset once")
    if settings.actors > batch_size:
        raise UsageError(f"selection.scorers={settings.scorers} is more than batch_size={batch_size}")


def check_same_reference(datasets: Sequence[Dataset], settings: SelectionSettings) -> None:
    """Pairs of different datasets are compared with each other by their embeddings."""
    pinned = {dataset.url: dataset.manifest.reference for dataset in datasets if settings.uses_cache}
    for url, reference in pinned.items():
        if not reference:
            raise UsageError(
                f"selection.policy={settings.policy} needs embeddings; `curate --embed` adds them to {url}"
            )
    if len({(reference.revision, reference.scale) for reference in pinned.values() if reference}) > 1:
        models = ", ".join(f"{url} with {reference.model}" for url, reference in pinned.items() if reference)
        raise UsageError(f"selection.policy={settings.policy} needs one reference, but these were embedded: {models}")


def portions(total: int, parts: int) -> list[int]:
    """As equal as can be. None of them shrinks when the total grows."""
    return [len(range(index, total, parts)) for index in range(parts)]
