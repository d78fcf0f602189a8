"""Splits homes among workers for a stage that runs a model on every image."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from pairloom.pipelines.job import Home

# Samples are encoded and saved in chunks, so a crash loses at most one on each worker. The chunks depend on the home
# alone, because a vector's last digits may depend on its batch.
_CHUNKS_IN_HOME, _SMALLEST_CHUNK, _LARGEST_CHUNK = 8, 8, 128
_TASKS_PER_WORKER = 12


class Lane(NamedTuple):
    """Every `step`-th chunk of a home, from `first`."""

    home: Home
    first: int
    step: int

    def chunks(self, samples: pa.Table) -> Iterator[pa.Table]:
        size = min(_LARGEST_CHUNK, max(_SMALLEST_CHUNK, self.home.images // _CHUNKS_IN_HOME))
        return (samples.slice(start, size) for start in range(self.first * size, len(samples), self.step * size))


def lanes_of(homes: Sequence[Home], workers: int) -> list[Lane]:
    filled = [home for home in homes if home.images]
    # A few homes are split, so that the workers finish together.
    lanes = min(_CHUNKS_IN_HOME, math.ceil(_TASKS_PER_WORKER * workers / max(1, len(filled))))
    return [Lane(home, first, lanes) for home in filled for first in range(lanes)]
