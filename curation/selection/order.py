"""Which samples a lane is offered at each step. It depends on the seed and the step alone, so it needs no saving.

A pass lays the parts end to end in a seeded order, and gives each lane one stretch of them. A lane takes its stretch
in groups of a few parts, cuts each group into runs of neighbouring samples, and shuffles the runs. The next few dozen
runs are a window, whose images are in memory together.

A window is dealt out row by row: the first rows of its steps get its first samples. So whatever the number of ranks,
each finds all the images of its rows in one piece of the window.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from pairloom.curation.selection.pools import Pool
from pairloom.curation.selection.shares import Span

RUN_BYTES, WINDOW_RUNS = 8 << 20, 40
# With many lanes, groups are smaller, since one process may hold the tables of all.
GROUP_SAMPLES, _LEAST_GROUP_SAMPLES, _ALL_GROUPS_SAMPLES = 100_000, 30_000, 800_000
_LEAST_WINDOW_STEPS = 8
# Rows that share their samples. With one alone, neighbours in a shard would never meet in a batch.
_BAND_ROWS = 4


@dataclass(frozen=True)
class Supply:
    pool: Pool
    rows: list[int]
    """How many of its samples each lane is offered at a step."""

    @cached_property
    def steps_per_pass(self) -> int:
        """The remainder is left out, so that no offer spans two passes and holds an image twice."""
        return self.pool.size // sum(self.rows)

    def left_over(self, step: int) -> int:
        """How many samples the pass that ends with this step has not offered; 0 at other steps."""
        return 0 if step % self.steps_per_pass else self.pool.size % sum(self.rows)


class Window(NamedTuple):
    steps: range
    spans: tuple[Span, ...]
    samples: np.ndarray
    """Rows of the spans laid end to end, run after run."""
    places: np.ndarray
    """For each of the lane's rows and each step, a place in `samples`."""


class Order:
    def __init__(self, supply: Supply, lane: int, seed: Sequence[int]) -> None:
        pool = supply.pool
        self._spans, self._lane, self._seed = pool.spans, lane, seed
        self._rows, self._first_row = supply.rows[lane], sum(supply.rows[:lane])
        self.steps_per_pass, lanes = supply.steps_per_pass, len(supply.rows)
        parts = [part for part in pool.dataset.manifest.parts if part.shard]
        stored = sum(part.shard.size for part in parts if part.shard) / sum(part.sample_count for part in parts)
        self._run = max(1, round(RUN_BYTES / stored))
        self._window_steps = max(_LEAST_WINDOW_STEPS, WINDOW_RUNS * self._run // lanes // self._rows)
        group_size = min(GROUP_SAMPLES, max(_LEAST_GROUP_SAMPLES, _ALL_GROUPS_SAMPLES // lanes))
        # The same in every lane, since all must lay the parts out alike.
        self._group_steps = max(_LEAST_WINDOW_STEPS, group_size // max(supply.rows))
        self._groups = lanes * math.ceil(self.steps_per_pass / self._group_steps)
        self._size, self._offered = pool.size, self.steps_per_pass * sum(supply.rows)
        self._bands = _bands(sum(supply.rows))[self._first_row :][: self._rows]
        self._group = lru_cache(2)(self._shuffled_runs)

    def window(self, step: int) -> Window:
        """The one that holds this step, counted from 1."""
        pass_number, at = divmod(step - 1, self.steps_per_pass)
        group = _piece(range(self.steps_per_pass), self._group_steps, at)
        steps = _piece(group, self._window_steps, at)
        spans, samples = self._group(pass_number, group)
        samples = samples[(steps.start - group.start) * self._rows :][: len(steps) * self._rows]
        noise = self._rng(2, pass_number, self._lane, steps.start).random(len(samples))
        places = np.argsort(np.repeat(self._bands, len(steps)) + noise, kind="stable").reshape(self._rows, -1)
        return Window(range(step - at + steps.start, step - at + steps.stop), spans, samples, places)

    def _rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([*self._seed, *purpose])

    def _shuffled_runs(self, pass_number: int, steps: range) -> tuple[tuple[Span, ...], np.ndarray]:
        rng = self._rng(0, pass_number)
        order = _dealt(len(self._spans), self._groups, rng)
        sizes = np.array([span.size for span in self._spans])[order]
        starts = sizes.cumsum() - sizes
        slots = self._first_row * self.steps_per_pass + np.arange(steps.start * self._rows, steps.stop * self._rows)
        # Those left over lie evenly among the others. Each pass starts elsewhere, so it leaves out different ones.
        positions = (rng.integers(sizes[0]) + slots * self._size // self._offered) % self._size
        holders = np.searchsorted(starts, positions, "right") - 1
        # Sorted, so that a small dataset has the same spans in every pass, and its tables are read once.
        used, numbers = np.unique(order[holders], return_inverse=True)
        spans = tuple(self._spans[index] for index in used)
        samples = np.cumsum([0, *(span.size for span in spans)])[numbers] + positions - starts[holders]
        stretches = np.split(samples, np.flatnonzero(np.diff(holders)) + 1)
        runs = [run for whole in stretches for run in np.array_split(whole, max(1, round(len(whole) / self._run)))]
        windows = math.ceil(len(steps) / self._window_steps)
        shuffled = _dealt(len(runs), windows, self._rng(1, pass_number, self._lane, steps.start))
        return spans, np.concatenate([runs[index] for index in shuffled])


def _dealt(count: int, hands: int, rng: np.random.Generator) -> np.ndarray:
    """A permutation of which each of so many pieces draws evenly from all over: data often come sorted by source."""
    rounds = np.tile(np.arange(hands), (math.ceil(count / hands), 1))
    return np.argsort(rng.permuted(rounds, axis=1).ravel()[:count] + rng.random(count))


def _piece(whole: range, most: int, at: int) -> range:
    """Of equal pieces no longer than `most`, the one that holds `at`."""
    count = math.ceil(len(whole) / most)
    index = ((at - whole.start + 1) * count - 1) // len(whole)
    return whole[index * len(whole) // count : (index + 1) * len(whole) // count]


def _bands(rows: int) -> np.ndarray:
    """Each row's band. One begins wherever a rank's rows can."""
    begins = np.zeros(rows, bool)
    sizes = np.arange(_BAND_ROWS, rows)
    for size in (_BAND_ROWS, *sizes[rows % sizes == 0]):
        begins[::size] = True
    return begins.cumsum()
