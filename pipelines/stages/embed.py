"""Embeds each sample and its texts with the reference, and scores its pairs."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset.embeddings import cached_files, cosine, embedding_cache
from pairloom.curation.dataset.manifest import Reference
from pairloom.curation.dataset.verdicts import is_live
from pairloom.curation.models.embedders import ImageEmbedder, TextEmbedder
from pairloom.curation.models.locating import model_folder
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.model_tasks import MODEL_HINTS, ModelTask, embed_texts, model_tasks, on_images
from pairloom.pipelines.stages.segments import Segment, live_samples


def embed(engine: Engine, job: JobContext, segments: Sequence[Segment], reference: Reference) -> list[Segment]:
    tasks, total = model_tasks(segments, engine.workers), sum(segment.images for segment in segments)
    engine.run("Embedding", tasks, partial(_embed_task, job, reference), total=total, unit="images", hints=MODEL_HINTS)
    scored = engine.run("Scoring", segments, partial(_score, job, reference), total=sum(at.rows for at in segments))
    return [Segment(*segment) for segment in scored]


@cache
def embedders(reference: Reference) -> tuple[ImageEmbedder, TextEmbedder]:
    fields = str(model_folder(reference.model, reference.revision)), reference.revision, reference.precision
    return ImageEmbedder(*fields), TextEmbedder(*fields)


def _embed_task(job: JobContext, reference: Reference, task: ModelTask) -> None:
    if job.has_table("pairs", _score_inputs(job, reference, task.segment)):
        advance(task.segment.images // task.step)
        return
    device, pairs = job.settings.embed.device, job.store.read_table(task.segment.table)
    images, texts = (embedding_cache(job.store, reference, task.segment.name, kind) for kind in ("image", "text"))
    # A text that several samples have belongs to the first.
    owners = _chosen(job, task.segment, pairs).group_by("text", use_threads=False).aggregate([("sample", "first")])
    chunks = list(task.chunks(live_samples(pairs)))
    new = [chunk.filter(pa.array([key not in images for key in chunk["sample"].to_pylist()])) for chunk in chunks]
    for keys, found in on_images(job, lambda: embedders(reference)[0], device, new):
        images.add(keys, found["vectors"])
        advance(len(keys))
    owned = (owners["text"].filter(pc.is_in(owners["sample_first"], at["sample"].combine_chunks())) for at in chunks)
    words = [sorted(text for text in column.to_pylist() if text not in texts) for column in owned]
    embed_texts(lambda: embedders(reference)[1], device, words, texts)
    advance(sum(map(len, chunks)) - sum(map(len, new)))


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
    chosen = zip(*_chosen(job, segment, pairs).to_pydict().values(), strict=True)
    scores = {(sample, number): cosine(images[sample], texts[text]) for sample, number, text in chosen}
    slots = zip(pairs["sample"].to_pylist(), pairs["text_index"].to_pylist(), strict=True)
    # A restored pair that stays dropped has its score already.
    return with_columns(pairs, score=pc.coalesce(pa.array(map(scores.get, slots), pa.float32()), pairs["score"]))


def _chosen(job: JobContext, segment: Segment, pairs: pa.Table) -> pa.Table:
    """Staged, because each of a segment's tasks needs it, and so does scoring."""
    limit = job.settings.embed.texts_per_language
    return job.store.read_table(
        job.table_once("chosen", [segment.table, limit], partial(_texts_to_embed, pairs, limit))
    )


def _texts_to_embed(pairs: pa.Table, per_language: int | None) -> pa.Table:
    """Each sample's first distinct texts in each language, as the model reads them."""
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
