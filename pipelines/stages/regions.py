"""Finds a box for each thing that a sample's texts name. The pairs' table gains a column, `regions`."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset.embeddings import VectorCache
from pairloom.curation.dataset.manifest import PinnedDetector
from pairloom.curation.dataset.schemas import REGION
from pairloom.curation.dataset.verdicts import is_live
from pairloom.curation.regions.matching import matched_regions
from pairloom.curation.regions.phrases import Query, category_queries, text_queries
from pairloom.curation.regions.preparation import detector_folder
from pairloom.curation.regions.served import BoxFinder, PhraseEmbedder, candidates_in
from pairloom.curation.regions.staging import CandidateCache, phrase_cache
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.model_tasks import MODEL_HINTS, ModelTask, embed_texts, model_tasks, on_images
from pairloom.pipelines.stages.segments import Segment, live_samples

_PHRASES_IN_FILE = 2048
_CATEGORIES_SEGMENT = "categories"


def find_regions(
    engine: Engine, job: JobContext, segments: Sequence[Segment], detector: PinnedDetector, categories: list[str]
) -> list[Segment]:
    total = sum(segment.images for segment in segments)
    tasks = model_tasks(segments, engine.workers)
    engine.run(
        "Detecting",
        tasks,
        partial(_detect, job, detector, bool(categories)),
        total=total,
        unit="images",
        hints=MODEL_HINTS,
    )
    if categories:
        engine.run(
            "Embedding categories", [categories], partial(_embed_categories, job, detector), total=1, unit="lists"
        )
    named = engine.run(
        "Naming regions", segments, partial(_name, job, detector, categories), total=total, unit="images"
    )
    return [Segment(*segment) for segment in named]


@cache
def _halves(detector: PinnedDetector) -> tuple[BoxFinder, PhraseEmbedder]:
    fields = str(detector_folder(detector.model, detector.revision)), detector.revision, detector.precision
    return BoxFinder(*fields), PhraseEmbedder(*fields)


def _detect(job: JobContext, detector: PinnedDetector, has_categories: bool, task: ModelTask) -> None:
    pairs, cached = job.store.read_table(task.segment.table), CandidateCache(job.store, detector, task.segment.name)
    texts, done = _texts_by_sample(pairs), cached.keys()

    def is_wanted(key: str) -> bool:
        # An image that nothing will be asked of can wait for the version that gives it a text.
        return key not in done and bool(has_categories or text_queries(texts[key]))

    chunks = list(task.chunks(live_samples(pairs)))
    new = [chunk.filter(pa.array(map(is_wanted, chunk["sample"].to_pylist()))) for chunk in chunks]
    advance(sum(map(len, chunks)) - sum(map(len, new)))
    for keys, found in on_images(job, lambda: _halves(detector)[0], job.settings.regions.device, new):
        cached.add(dict(zip(keys, candidates_in(found), strict=True)))
        advance(len(keys))


def _embed_categories(job: JobContext, detector: PinnedDetector, categories: list[str]) -> None:
    _phrase_vectors(job, detector, _CATEGORIES_SEGMENT, category_queries(categories))


def _phrase_vectors(job: JobContext, detector: PinnedDetector, segment: str, queries: Sequence[Query]) -> VectorCache:
    vectors = phrase_cache(job.store, detector, segment)
    missing = list(vectors.missing(sorted((query.words for query in queries), key=len), _PHRASES_IN_FILE))
    embed_texts(lambda: _halves(detector)[1], job.settings.regions.device, missing, vectors)
    return vectors


def _name(job: JobContext, detector: PinnedDetector, categories: list[str], segment: Segment) -> Segment:
    inputs = [segment.table, detector, categories, job.settings.regions.model_dump(exclude={"device"})]
    table = job.table_once(
        "pairs", inputs, partial(_with_regions, job, detector, category_queries(categories), segment)
    )
    advance(segment.images)
    return segment._replace(table=table)


def _with_regions(job: JobContext, detector: PinnedDetector, listed: list[Query], segment: Segment) -> pa.Table:
    pairs = job.store.read_table(segment.table)
    queries = {sample: text_queries(texts) for sample, texts in _texts_by_sample(pairs).items()}
    vectors = _phrase_vectors(job, detector, segment.name, [query for own in queries.values() for query in own])
    category_vectors = _phrase_vectors(job, detector, _CATEGORIES_SEGMENT, listed)
    of_listed = [category_vectors[query.words] for query in listed]
    regions = {}
    for sample, candidates in CandidateCache(job.store, detector, segment.name).items():
        if sample in queries and (asked := queries[sample] + listed):
            matrix = np.array([vectors[query.words] for query in queries[sample]] + of_listed)
            regions[sample] = matched_regions(candidates, asked, matrix, job.settings.regions)
    # On every pair of a sample, because any of them may be the one that is published.
    column = pa.array([regions.get(sample, []) for sample in pairs["sample"].to_pylist()], pa.list_(REGION))
    return with_columns(pairs, regions=column)


def _texts_by_sample(pairs: pa.Table) -> dict[str, list[dict[str, Any]]]:
    """The captions that each live sample will be published with."""
    texts: dict[str, list[dict[str, Any]]] = {}
    for pair in pairs.filter(is_live(pairs)).select(["sample", "text_index", "text", "lang"]).to_pylist():
        texts.setdefault(pair["sample"], []).extend([] if pair["text_index"] is None else [pair])
    return texts
