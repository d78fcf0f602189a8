"""Embeds each sample and its texts with the reference, and scores its pairs."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from pairloom.curation.dataset.embeddings import cosine, embedding_cache
from pairloom.curation.dataset.manifest import Reference
from pairloom.curation.dataset.packs import read_jpegs
from pairloom.curation.filters.rules import is_live
from pairloom.curation.models.locating import model_folder
from pairloom.curation.tables import with_columns
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.job import Home, Job
from pairloom.pipelines.judging.homes import live_samples, rewrite

if TYPE_CHECKING:
    from pairloom.curation.models.encoder import Encoder

# Samples are embedded and saved in chunks, so a crash loses at most one on each worker. The chunks depend on the home
# alone, because a vector's last digits may depend on its batch.
_CHUNKS_IN_HOME, _SMALLEST_CHUNK, _LARGEST_CHUNK = 8, 8, 128
_TASKS_PER_WORKER = 12


class Lane(NamedTuple):
    """Every `step`-th chunk of a home, from `first`."""

    home: Home
    first: int
    step: int


def embed(engine: Engine, job: Job, homes: Sequence[Home], reference: Reference) -> list[Home]:
    filled = [home for home in homes if home.images]
    # A few homes are split, so that the workers finish together.
    lanes = min(_CHUNKS_IN_HOME, math.ceil(_TASKS_PER_WORKER * engine.workers / max(1, len(filled))))
    tasks = [Lane(home, first, lanes) for home in filled for first in range(lanes)]
    total = sum(home.images for home in homes)
    engine.run("Embedding", tasks, partial(_embed_lane, job, reference), total=total, unit="images")
    return rewrite(engine, job, "Scoring", homes, partial(_scored, job, reference))


@cache
def reference_encoder(reference: Reference, device: str) -> "Encoder":
    """Loaded once in each worker, and only if something is left to embed."""
    from pairloom.curation.models.devices import Device
    from pairloom.curation.models.encoder import Encoder
    from pairloom.curation.models.released import load_released

    return Encoder(
        load_released(model_folder(reference.model, reference.revision)), Device(device), reference.precision
    )


def _embed_lane(job: Job, reference: Reference, lane: Lane) -> None:
    settings, pairs = job.settings.embed, job.store.read_table(lane.home.table)
    samples, size = live_samples(pairs), min(_LARGEST_CHUNK, max(_SMALLEST_CHUNK, lane.home.images // _CHUNKS_IN_HOME))
    images, texts = (embedding_cache(job.store, reference, lane.home.name, kind) for kind in ("image", "text"))
    # A text that several samples have belongs to the first.
    owners = {
        text: sample for (sample, _), text in reversed(_texts_to_embed(pairs, settings.texts_per_language).items())
    }
    for start in range(lane.first * size, len(samples), lane.step * size):
        chunk = samples.slice(start, size)
        keys = set(chunk["sample"].to_pylist())
        if new := chunk.filter(pa.array([key not in images for key in chunk["sample"].to_pylist()])):
            jpegs = read_jpegs(job.store, new)
            images.add(new["sample"].to_pylist(), reference_encoder(reference, settings.device).jpegs(jpegs))
        if words := [text for text, sample in owners.items() if sample in keys and text not in texts]:
            texts.add(words, reference_encoder(reference, settings.device).texts(words))
        advance(len(chunk))


def _scored(job: Job, reference: Reference, home: Home, pairs: pa.Table) -> pa.Table:
    images, texts = (embedding_cache(job.store, reference, home.name, kind) for kind in ("image", "text"))
    chosen = _texts_to_embed(pairs, job.settings.embed.texts_per_language)
    scores = {slot: cosine(images[slot[0]], texts[text]) for slot, text in chosen.items()}
    slots = zip(pairs["sample"].to_pylist(), pairs["text_index"].to_pylist(), strict=True)
    return with_columns(pairs, score=list(map(scores.get, slots)))


def _texts_to_embed(pairs: pa.Table, per_language: int | None) -> dict[tuple[str, int], str]:
    """Each sample's first distinct texts in each language, as the model reads them, by (sample, text_index)."""
    chosen: dict[tuple[str, int], str] = {}
    seen, counts, live = set(), Counter[tuple[str, str]](), pairs.filter(is_live(pairs))
    columns = (live[name].to_pylist() for name in ("sample", "text_index", "text", "lang"))
    for sample, number, text, lang in zip(*columns, strict=True):
        if number is not None and (sample, number) not in seen:
            seen.add((sample, number))
            counts[sample, lang] += 1
            if per_language is None or counts[sample, lang] <= per_language:
                chosen[sample, number] = text.lower()
    return chosen
