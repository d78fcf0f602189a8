"""Splits segments among workers for a stage that runs a model on every image."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from pairloom.curation.dataset.embeddings import VectorCache
from pairloom.curation.dataset.packs import read_jpegs
from pairloom.curation.models.serving.client import outputs_of
from pairloom.curation.models.serving.model import Arrays, Model
from pairloom.pipelines.engine.stage import Hints
from pairloom.pipelines.stages.context import JobContext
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


def on_images(
    job: JobContext, model: Callable[[], Model], device: str, chunks: Sequence[pa.Table]
) -> Iterator[tuple[list[str], Arrays]]:
    """The keys and the outputs of each chunk of samples. If all are empty, the model's files are not looked for."""
    if any(chunks):
        groups = ((chunk["sample"].to_pylist(), read_jpegs(job.store, chunk)) for chunk in chunks)
        yield from outputs_of(model(), device, groups)


def embed_texts(model: Callable[[], Model], device: str, chunks: Sequence[list[str]], into: VectorCache) -> None:
    if any(chunks):
        for texts, found in outputs_of(model(), device, ((at, [text.encode() for text in at]) for at in chunks)):
            into.add(texts, found["vectors"])
