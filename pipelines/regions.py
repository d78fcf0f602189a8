"""Finds a box for each thing that a sample's texts name. The pairs' table gains a column, `regions`."""

from collections.abc import Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from pairloom.curation.dataset.embeddings import VectorCache
from pairloom.curation.dataset.manifest import PinnedDetector
from pairloom.curation.dataset.packs import read_jpegs
from pairloom.curation.dataset.schemas import REGION
from pairloom.curation.filters.rules import is_live
from pairloom.curation.regions.matching import matched_regions
from pairloom.curation.regions.phrases import Query, category_queries, text_queries
from pairloom.curation.regions.preparation import detector_folder
from pairloom.curation.regions.staging import CandidateCache, phrase_cache
from pairloom.curation.tables import with_columns
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.job import Home, Job
from pairloom.pipelines.judging.homes import live_samples
from pairloom.pipelines.lanes import Lane, lanes_of

if TYPE_CHECKING:
    from pairloom.curation.regions.detector import Detector

_PHRASES_IN_FILE = 2048
_CATEGORIES_HOME = "categories"


def find_regions(
    engine: Engine, job: Job, homes: Sequence[Home], detector: PinnedDetector, categories: list[str]
) -> list[Home]:
    total = sum(home.images for home in homes)
    lanes = lanes_of(homes, engine.workers)
    engine.run("Detecting", lanes, partial(_detect, job, detector, bool(categories)), total=total, unit="images")
    if categories:
        engine.run(
            "Embedding categories", [categories], partial(_embed_categories, job, detector), total=1, unit="lists"
        )
    named = engine.run("Naming regions", homes, partial(_name, job, detector, categories), total=total, unit="images")
    return [Home(*home) for home in named]


@cache
def _loaded(detector: PinnedDetector, device: str) -> "Detector":
    """Once in each worker, and only if something is left to encode."""
    from pairloom.curation.models.devices import Device
    from pairloom.curation.regions.detector import Detector

    return Detector(detector_folder(detector.model, detector.revision), Device(device), detector.precision)


def _detect(job: Job, detector: PinnedDetector, has_categories: bool, lane: Lane) -> None:
    pairs, cached = job.store.read_table(lane.home.table), CandidateCache(job.store, detector, lane.home.name)
    texts, done = _texts_by_sample(pairs), cached.keys()
    for chunk in lane.chunks(live_samples(pairs)):
        # An image that nothing will be asked of can wait for the version that gives it a text.
        wanted = [
            key not in done and bool(has_categories or text_queries(texts[key])) for key in chunk["sample"].to_pylist()
        ]
        if new := chunk.filter(pa.array(wanted)):
            found = map(_loaded(detector, job.settings.regions.device).candidates, read_jpegs(job.store, new))
            cached.add(dict(zip(new["sample"].to_pylist(), found, strict=True)))
        advance(len(chunk))


def _embed_categories(job: Job, detector: PinnedDetector, categories: list[str]) -> None:
    _phrase_vectors(job, detector, _CATEGORIES_HOME, category_queries(categories))


def _phrase_vectors(job: Job, detector: PinnedDetector, home: str, queries: Sequence[Query]) -> VectorCache:
    vectors = phrase_cache(job.store, detector, home)
    for words in vectors.missing([query.words for query in queries], _PHRASES_IN_FILE):
        vectors.add(words, _loaded(detector, job.settings.regions.device).phrases(words))
    return vectors


def _name(job: Job, detector: PinnedDetector, categories: list[str], home: Home) -> Home:
    inputs = [home.table, detector, categories, job.settings.regions.model_dump(exclude={"device"})]
    table = job.table_once("pairs", inputs, partial(_with_regions, job, detector, category_queries(categories), home))
    advance(home.images)
    return home._replace(table=table)


def _with_regions(job: Job, detector: PinnedDetector, listed: list[Query], home: Home) -> pa.Table:
    pairs = job.store.read_table(home.table)
    queries = {sample: text_queries(texts) for sample, texts in _texts_by_sample(pairs).items()}
    vectors = _phrase_vectors(job, detector, home.name, [query for own in queries.values() for query in own])
    category_vectors = _phrase_vectors(job, detector, _CATEGORIES_HOME, listed)
    of_listed = [category_vectors[query.words] for query in listed]
    regions = {}
    for sample, candidates in CandidateCache(job.store, detector, home.name).items():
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
