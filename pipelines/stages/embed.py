"""Embeds each sample and its texts with the reference, and scores its pairs."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset.embeddings import cached_files, cosine, embedding_cache, restore_embeddings
from pairloom.curation.dataset.manifest import Reference
from pairloom.curation.dataset.verdicts import is_live
from pairloom.curation.models.embedders import ImageEmbedder, TextEmbedder
from pairloom.curation.models.locating import model_folder
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.stage import Stage
from pairloom.pipelines.engine.steps import Block, advance
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.detours import Size, Tables, detour
from pairloom.pipelines.stages.model_tasks import Chunks, Unseen, embed_texts, model_stage, on_images
from pairloom.pipelines.stages.published import PublishedParts, readable
from pairloom.pipelines.stages.segments import Segment, live_samples


def embedding(
    engine: Engine, job: JobContext, size: Size, reference: Reference, published: PublishedParts | None
) -> list[Stage]:
    """`published` is a version with this reference."""
    stages = [
        model_stage(engine, "Embedding", size, partial(_unseen, job, reference), partial(_embed, job, reference)),
        Stage("Scoring", [partial(_score, job, reference)], total=size.rows),
    ]
    if not published:
        return stages
    steps = detour(partial(_ask_part, job, reference, published), partial(_restore, job, reference))
    return [Stage("Restoring embeddings", steps, total=size.images, unit="images"), *stages]


@cache
def embedders(reference: Reference) -> tuple[ImageEmbedder, TextEmbedder]:
    fields = str(model_folder(reference.model, reference.revision)), reference.revision, reference.precision
    return ImageEmbedder(*fields), TextEmbedder(*fields)


def _ask_part(job: JobContext, reference: Reference, published: PublishedParts, segment: Segment) -> Iterator[Block]:
    """A part's segments meet, so that its tables are read once."""
    is_lost = segment.images and embedding_cache(job.store, reference, segment.name, "image").is_empty()
    if is_lost and (files := published.files(segment.name)):
        yield Block(json.dumps([files.samples, files.embeddings]), "lost", pa.table({"segment": [segment.name]}))
    advance(segment.images)


def _restore(job: JobContext, reference: Reference, paths: str, tables: Tables) -> None:
    samples, vectors = (readable(job.store, path) for path in json.loads(paths))
    for segment in tables["lost"]["segment"].to_pylist() if samples and vectors else ():
        restore_embeddings(job.store, reference, segment, samples, vectors)


def _unseen(job: JobContext, reference: Reference, segment: Segment) -> Unseen | None:
    if job.has_table("pairs", _score_inputs(job, reference, segment)):
        return None
    pairs = job.store.read_table(segment.table)
    images, texts = (embedding_cache(job.store, reference, segment.name, kind) for kind in ("image", "text"))
    samples, words = live_samples(pairs), _chosen(job, pairs)["text"].to_pylist()
    return Unseen(samples, set(images.missing(samples["sample"].to_pylist())), texts.missing(words))


def _embed(job: JobContext, reference: Reference, task: Chunks) -> None:
    (of_images, of_texts), device = embedders(reference), job.settings.embed.device
    images, texts = (embedding_cache(job.store, reference, task.segment, kind) for kind in ("image", "text"))
    for keys, found in on_images(job, of_images, device, task.images):
        images.add(keys, found["vectors"])
    embed_texts(of_texts, device, task.texts, texts)


def _score_inputs(job: JobContext, reference: Reference, segment: Segment) -> list[Any]:
    """With the names of the cache's files, so that a segment whose vectors are gone is embedded again."""
    cached = cached_files(job.store, reference, segment.name)
    return [segment.table, reference, job.settings.embed.texts_per_language, cached]


def _score(job: JobContext, reference: Reference, segment: Segment) -> Segment:
    table = job.table_once("pairs", _score_inputs(job, reference, segment), partial(_scored, job, reference, segment))
    advance(segment.rows)
    return segment._replace(table=table)


def _scored(job: JobContext, reference: Reference, segment: Segment) -> pa.Table:
    pairs = job.store.read_table(segment.table)
    images, texts = (embedding_cache(job.store, reference, segment.name, kind) for kind in ("image", "text"))
    chosen = zip(*_chosen(job, pairs).to_pydict().values(), strict=True)
    scores = {(sample, number): cosine(images[sample], texts[text]) for sample, number, text in chosen}
    slots = zip(pairs["sample"].to_pylist(), pairs["text_index"].to_pylist(), strict=True)
    # A restored pair that stays dropped has its score already.
    return with_columns(pairs, score=pc.coalesce(pa.array(map(scores.get, slots), pa.float32()), pairs["score"]))


def _chosen(job: JobContext, pairs: pa.Table) -> pa.Table:
    """Each sample's first distinct texts in each language, as the model reads them."""
    per_language = job.settings.embed.texts_per_language
    chosen = []
    seen, counts, live = set(), Counter[tuple[str, str]](), pairs.filter(is_live(pairs))
    columns = (live[name].to_pylist() for name in ("sample", "text_index", "text", "lang"))
    for sample, number, text, lang in zip(*columns, strict=True):
        if number is not None and (sample, number) not in seen:
            seen.add((sample, number))
            counts[sample, lang] += 1
            if per_language is None or counts[sample, lang] <= per_language:
                chosen.append({"sample": sample, "text_index": number, "text": text.lower()})
    return pa.Table.from_pylist(chosen, pairs.select(["sample", "text_index", "text"]).schema)
