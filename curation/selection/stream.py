"""Which pairs a scorer is offered at each step. It depends on the seed and the step alone, so it needs no saving."""

from functools import lru_cache

import numpy as np

from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.selection.settings import SelectionSettings
from pairloom.curation.selection.shares import Share, Span
from pairloom.curation.selection.window import Offer, Window, concatenated

# Samples are shuffled within a window of whole parts, whose tables stay in memory.
WINDOW_SAMPLES = 100_000


class Stream:
    def __init__(self, dataset: Dataset, share: Share, settings: SelectionSettings, seed: int) -> None:
        self._share, self._seed = share, seed
        # An epoch's remainder is left out, so that no offer spans two epochs and holds an image twice.
        self._steps_per_epoch, self._remainder = divmod(sum(span.size for span in share.spans), share.per_step)
        self._window = lru_cache(2)(lambda spans: Window(dataset, spans, settings))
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
            pieces.append(self._window(windows[number]).offer(rows, rng))
        return concatenated(pieces)

    def left_over(self, step: int) -> int:
        """How many samples the epoch that ends with this step has not offered; 0 at other steps."""
        return 0 if step % self._steps_per_epoch else self._remainder

    def _rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, self._share.index, *purpose])

    def _order_in(self, epoch: int, window: int, size: int) -> np.ndarray:
        return self._rng(1, epoch, window).permutation(size)

    def _windows_of(self, epoch: int) -> tuple[list[tuple[Span, ...]], list[int]]:
        windows: list[list[Span]] = []
        starts = [0]
        for index in self._rng(2, epoch).permutation(len(self._share.spans)):
            span = self._share.spans[index]
            if not windows or starts[-1] - starts[-2] >= WINDOW_SAMPLES:
                windows.append([])
                starts.append(starts[-1])
            windows[-1].append(span)
            starts[-1] += span.size
        return [tuple(sorted(window)) for window in windows], starts
