"""Reads a lane's tables and images from the store, in threads and ahead of the step."""

import threading
from bisect import bisect_right, insort
from collections.abc import Sequence
from concurrent.futures import Executor, Future
from functools import lru_cache
from itertools import pairwise
from operator import itemgetter

import numpy as np
import pyarrow as pa

from pairloom.curation.dataset.packs import jpeg_column
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.selection.order import Order, Supply, Window
from pairloom.curation.selection.samples import Offer, Samples
from pairloom.curation.selection.settings import SelectionSettings


class _Loading:
    """A window, with the one piece of its images that has been asked for."""

    def __init__(self, window: Window, samples: Future[Samples], dataset: Dataset, threads: Executor) -> None:
        self.window, self.samples, self._dataset, self._threads = window, samples, dataset, threads
        self._asked = range(0)
        self._runs: list[tuple[int, Future[pa.LargeBinaryArray]]] = []

    def ask_for(self, rows: np.ndarray) -> None:
        """All that these rows of the lane, and those between them, hold at any step."""
        places = self.window.places[rows.min() : rows.max() + 1]
        first, last = int(places.min()), int(places.max()) + 1
        asked = self._asked or range(first, first)
        self._asked = range(min(first, asked.start), max(last, asked.stop))
        for start, stop in ((self._asked.start, asked.start), (asked.stop, self._asked.stop)):
            # Within a run, a sample that is left over may be skipped.
            breaks = start + 1 + np.flatnonzero(~np.isin(np.diff(self.window.samples[start:stop]), (1, 2)))
            for run in pairwise([start, *breaks.tolist(), stop] if start < stop else []):
                insort(self._runs, (run[0], self._threads.submit(self._read, *run)), key=itemgetter(0))

    def promises(self, places: np.ndarray) -> list[tuple[Future[pa.LargeBinaryArray], int]]:
        starts = [start for start, _ in self._runs]
        found = ((self._runs[bisect_right(starts, place) - 1], place) for place in places.tolist())
        return [(run, place - start) for (start, run), place in found]

    def _read(self, start: int, stop: int) -> pa.LargeBinaryArray:
        # The tables were asked for first, so a thread that waits for them does not stand in their way.
        return jpeg_column(self._dataset.store, self.samples.result().addresses(self.window.samples[start:stop]))


class Stream:
    """Any step may be asked for, from any thread. Steps in order cost least."""

    def __init__(
        self,
        supply: Supply,
        lane: int,
        settings: SelectionSettings,
        threads: Executor,
        *,
        seed: Sequence[int],
        last_step: int,
        with_embeddings: bool,
    ) -> None:
        pool = supply.pool
        self._order, self._dataset, self._threads = Order(supply, lane, seed), pool.dataset, threads
        self._seed, self._last_step, self._steps_behind = (*seed, 3, lane), last_step, settings.ahead + 3
        self._samples = lru_cache(2)(
            lambda spans: threads.submit(Samples, pool.dataset, spans, settings, with_embeddings, pool.sources)
        )
        self._windows: list[_Loading] = []
        self._lock = threading.Lock()

    def offer(self, step: int) -> Offer:
        with self._lock:
            now, *_ = self._needed_from(step)
        rows = now.window.samples[now.window.places[:, step - now.window.steps.start]]
        return now.samples.result().offer(rows, np.random.default_rng([*self._seed, step]))

    def jpegs(self, step: int, rows: np.ndarray) -> list[bytes]:
        """Of these rows of the step's offer."""
        with self._lock:
            now, *_ = windows = self._needed_from(step)
            for loading in windows:
                loading.ask_for(rows)
            promises = now.promises(now.window.places[rows, step - now.window.steps.start])
        return [run.result()[index].as_py() for run, index in promises]

    def _needed_from(self, step: int) -> list[_Loading]:
        """The step's window, and from its middle on the next one too."""
        self._windows = [kept for kept in self._windows if kept.window.steps.stop > step - self._steps_behind]
        steps = (now := self._loading(step)).window.steps
        is_due = 2 * (step + 1) > steps.start + steps.stop and steps.stop <= self._last_step
        return [now, self._loading(steps.stop)] if is_due else [now]

    def _loading(self, step: int) -> _Loading:
        for kept in self._windows:
            if step in kept.window.steps:
                return kept
        window = self._order.window(step)
        self._windows.append(_Loading(window, self._samples(window.spans), self._dataset, self._threads))
        return self._windows[-1]
