"""Spreads what a model has yet to see of each segment over the workers, which feed their host's model server."""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pairloom.curation.core.tables import runs, with_columns
from pairloom.curation.dataset.embeddings import VectorCache
from pairloom.curation.dataset.packs import read_jpegs
from pairloom.curation.models.serving.client import outputs_of
from pairloom.curation.models.serving.model import Arrays, Model
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.stage import Hints, Stage
from pairloom.pipelines.engine.steps import Block, advance, by_value
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.detours import Size, Tables, detour, signal
from pairloom.pipelines.stages.segments import Segment

# Results are saved in chunks, so a crash loses little. The chunks depend on the segment alone, because a vector's last
# digits may depend on its batch.
_CHUNKS_IN_SEGMENT, _SMALLEST_CHUNK, _LARGEST_CHUNK = 8, 8, 128
_TEXTS_IN_CHUNK = 4
"""For each image that a chunk may have."""
_TASKS_PER_WORKER = 12
_ADDRESS = ["sample", "key", "pack", "offset", "length"]
_SHARED = "shared"


class Unseen(NamedTuple):
    """What a model has yet to see of a segment."""

    samples: pa.Table
    """All of its live samples."""
    keys: Container[str]
    """Those whose image is wanted."""
    texts: Sequence[str] = ()


class Chunks(NamedTuple):
    """One task."""

    segment: str
    images: list[pa.Table]
    texts: list[list[str]]


def model_stage(
    engine: Engine,
    title: str,
    size: Size,
    unseen: Callable[[Segment], Unseen | None],
    compute: Callable[[Chunks], None],
    shared: Callable[[], None] | None = None,
) -> Stage:
    """`compute` leaves its results in a cache, for the next stage. `shared` is called once for all segments."""
    tasks_for = partial(task_count, images=size.images, workers=engine.workers)
    steps = detour(partial(_spread, unseen, tasks_for, bool(shared)), partial(_compute, compute, shared))
    return Stage(title, steps, total=size.images, unit="images", hints=Hints(accelerator=True))


def chunk_size(segment_images: int) -> int:
    return min(_LARGEST_CHUNK, max(_SMALLEST_CHUNK, segment_images // _CHUNKS_IN_SEGMENT))


def task_count(segment_images: int, images: int, workers: int) -> int:
    """A few segments are split, so that the workers finish together."""
    return min(_CHUNKS_IN_SEGMENT, math.ceil(segment_images / max(1, images / (_TASKS_PER_WORKER * workers))))


def on_images(job: JobContext, model: Model, device: str, chunks: Iterable[pa.Table]) -> Iterator[tuple[list, Arrays]]:
    """The keys and the outputs of each chunk of samples."""
    groups = ((chunk["sample"].to_pylist(), read_jpegs(job.store, chunk)) for chunk in chunks)
    for keys, found in outputs_of(model, device, groups):
        yield keys, found
        advance(len(keys))


def embed_texts(model: Model, device: str, chunks: Iterable[list[str]], into: VectorCache) -> None:
    for texts, found in outputs_of(model, device, ((at, [text.encode() for text in at]) for at in chunks)):
        into.add(texts, found["vectors"])


def _spread(
    unseen: Callable[[Segment], Unseen | None], tasks_for: Callable[[int], int], has_shared: bool, segment: Segment
) -> Iterator[Block]:
    if not (segment.images and (work := unseen(segment))):
        advance(segment.images)
        return
    size, tasks = chunk_size(segment.images), tasks_for(segment.images)

    def numbered(table: pa.Table, chunk_size: int) -> pa.Table:
        rows = np.arange(len(table))
        names = pa.array([f"{task} {segment.name}" for task in range(tasks)])
        return with_columns(
            table, row=pa.array(rows), chunk=pa.array(at := rows // chunk_size), task=names.take(at % tasks)
        )

    is_wanted = pa.array([key in work.keys for key in work.samples["sample"].to_pylist()], pa.bool_())
    images = numbered(work.samples.select(_ADDRESS), size).filter(is_wanted)
    texts = numbered(pa.table({"text": pa.array(work.texts, pa.string())}), _TEXTS_IN_CHUNK * size)
    yield from by_value(images, "task", "images")
    yield from by_value(texts, "task", "texts")
    yield from [signal(_SHARED)] if has_shared else []
    advance(segment.images - len(images))


def _compute(compute: Callable[[Chunks], None], shared: Callable[[], None] | None, key: str, tables: Tables) -> None:
    def chunks(tag: str) -> list[pa.Table]:
        table = tables[tag].sort_by("row") if tag in tables else None
        return [table.slice(rows.start, len(rows)) for rows in runs(table["chunk"])] if table else []

    if shared and key == _SHARED:
        shared()
    else:
        compute(Chunks(key.partition(" ")[2], chunks("images"), [at["text"].to_pylist() for at in chunks("texts")]))
