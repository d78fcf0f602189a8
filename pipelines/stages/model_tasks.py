"""Splits segments among workers for a stage that runs a model on every image."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from pairloom.pipelines.engine.stage import Hints
from pairloom.pipelines.stages.segments import Segment

# Samples are encoded and saved in chunks, so a crash loses at most one on each worker. The chunks depend on the segment
# alone, because a vector's last digits may depend on its batch.
_CHUNKS_IN_SEGMENT, _SMALLEST_CHUNK, _LARGEST_CHUNK = 8, 8, 128
_TASKS_PER_WORKER = 12
MODEL_HINTS = Hints(accelerator=True)


class ModelTask(NamedTuple):
    """Every `step`-th chunk of a segment, from `first`."""

    segment: Segment
    first: int
    step: int

    def chunks(self, samples: pa.Table) -> Iterator[pa.Table]:
        size = min(_LARGEST_CHUNK, max(_SMALLEST_CHUNK, self.segment.images // _CHUNKS_IN_SEGMENT))
        return (samples.slice(start, size) for start in range(self.first * size, len(samples), self.step * size))


def model_tasks(segments: Sequence[Segment], workers: int) -> list[ModelTask]:
    filled = [segment for segment in segments if segment.images]
    # A few segments are split, so that the workers finish together.
    tasks = min(_CHUNKS_IN_SEGMENT, math.ceil(_TASKS_PER_WORKER * workers / max(1, len(filled))))
    return [ModelTask(segment, first, tasks) for segment in filled for first in range(tasks)]
