"""Which samples belong to which scorer. They are cut by sample, so that any number of shards will do."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.errors import UsageError
from pairloom.curation.selection.settings import SelectionSettings


class Span(NamedTuple):
    """A range of one part's captioned samples."""

    part: int
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Share:
    """The samples of one scorer, and how many of them it is offered at each step."""

    index: int
    spans: list[Span]
    per_step: int


def captioned_count(dataset: Dataset) -> int:
    return sum(part.captioned_count for part in dataset.manifest.parts)


def split_samples(dataset: Dataset, held_out: int) -> tuple[list[Span], list[Span]]:
    """The samples to train on, and those held out: the same share from the end of each part."""
    counts = [part.captioned_count for part in dataset.manifest.parts]
    held = np.diff(np.cumsum([0, *counts]) * held_out // max(1, sum(counts))).tolist()
    kept = [Span(part, 0, count - out) for part, (count, out) in enumerate(zip(counts, held, strict=True))]
    rest = [Span(span.part, span.stop, counts[span.part]) for span in kept]
    return [span for span in kept if span.size], [span for span in rest if span.size]


def check_size(dataset: Dataset, settings: SelectionSettings, batch_size: int) -> None:
    if (total := captioned_count(dataset)) < batch_size + settings.held_out:
        held = f", of which {settings.held_out:,} are held out" if settings.held_out else ""
        raise UsageError(f"batch_size={batch_size}, but the dataset has only {total:,} samples with a text{held}")
    if settings.scorers > batch_size:
        raise UsageError(f"selection.scorers={settings.scorers} is more than batch_size={batch_size}")


def shares_of(dataset: Dataset, settings: SelectionSettings, offered: int) -> list[Share]:
    """Equal shares that make up `offered` pairs a step, or all the samples if there are fewer."""
    spans, _ = split_samples(dataset, settings.held_out)
    starts = np.cumsum([0, *(span.size for span in spans)]).tolist()
    shares, first = [], 0
    for index in range(settings.scorers):
        last = first + portion(starts[-1], index, settings.scorers)
        mine = [
            Span(span.part, max(first, start) - start, min(last, start + span.size) - start)
            for span, start in zip(spans, starts, strict=False)
        ]
        per_step = portion(min(starts[-1], offered), index, settings.scorers)
        shares.append(Share(index, [span for span in mine if span.size > 0], per_step))
        first = last
    return shares


def portion(total: int, index: int, parts: int) -> int:
    return len(range(index, total, parts))
