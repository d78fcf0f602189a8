"""Finds a box for each thing that a sample's texts name. The pairs' table gains a column, `regions`."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import batched
from typing import Any

import numpy as np
import pyarrow as pa

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset.manifest import PinnedDetector
from pairloom.curation.dataset.schemas import REGION
from pairloom.curation.dataset.verdicts import is_live
from pairloom.curation.regions.matching import matched_regions
from pairloom.curation.regions.phrases import Query, category_queries, text_queries
from pairloom.curation.regions.preparation import detector_folder
from pairloom.curation.regions.served import BoxFinder, PhraseEmbedder, candidates_in
from pairloom.curation.regions.staging import CandidateCache, phrase_cache
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.stage import Memo, Stage
from pairloom.pipelines.engine.steps import advance
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.detours import Size
from pairloom.pipelines.stages.model_tasks import Chunks, Unseen, embed_texts, model_stage, on_images
from pairloom.pipelines.stages.published import PublishedParts, readable
from pairloom.pipelines.stages.segments import Segment, live_samples

_CATEGORIES_IN_FILE = 2048
_CATEGORIES_SEGMENT = "categories"
Regions = list[dict[str, Any]]


def finding_regions(
    engine: Engine,
    job: JobContext,
    size: Size,
    detector: PinnedDetector,
    categories: list[str],
    published: PublishedParts | None,
) -> list[Stage]:
    """`published` is a version with this detector and these settings."""
    (listed := engine.memo()).write(categories)
    steps = _Steps(job, detector, listed, digest(categories), published)
    return [
        model_stage(engine, "Detecting", size, steps.unseen, steps.detect, steps.embed_categories),
        Stage("Naming regions", [steps.name], total=size.images, unit="images"),
    ]


@dataclass(frozen=True)
class _Steps:
    job: JobContext
    detector: PinnedDetector
    categories: Memo
    categories_digest: str
    published: PublishedParts | None

    def unseen(self, segment: Segment) -> Unseen | None:
        store = self.job.store
        if self.job.has_table("pairs", self._inputs(segment)):
            return None
        pairs = store.read_table(segment.table)
        queries = self._queries(pairs)
        undetected = queries.keys() - CandidateCache(store, self.detector, segment.name).keys()
        settled = self._published_regions(segment.name, {key: queries[key] for key in undetected})
        words = _words(query for key, own in queries.items() if key not in settled for query in own)
        missing = phrase_cache(store, self.detector, segment.name).missing(words)
        return (
            Unseen(live_samples(pairs), undetected - settled.keys(), missing) if len(settled) < len(queries) else None
        )

    def detect(self, task: Chunks) -> None:
        store, device, (of_images, of_phrases) = (
            self.job.store,
            self.job.settings.regions.device,
            _halves(self.detector),
        )
        cached = CandidateCache(store, self.detector, task.segment)
        for keys, found in on_images(self.job, of_images, device, task.images):
            cached.add(dict(zip(keys, candidates_in(found), strict=True)))
        embed_texts(of_phrases, device, task.texts, phrase_cache(store, self.detector, task.segment))

    def embed_categories(self) -> None:
        vectors = phrase_cache(self.job.store, self.detector, _CATEGORIES_SEGMENT)
        if missing := vectors.missing(_words(category_queries(self.categories.read()))):
            chunks = map(list, batched(missing, _CATEGORIES_IN_FILE, strict=False))
            embed_texts(_halves(self.detector)[1], self.job.settings.regions.device, chunks, vectors)

    def name(self, segment: Segment) -> Segment:
        table = self.job.table_once("pairs", self._inputs(segment), lambda: self._with_regions(segment))
        advance(segment.images)
        return segment._replace(table=table)

    def _inputs(self, segment: Segment) -> list[Any]:
        settings = self.job.settings.regions.model_dump(exclude={"device"})
        return [segment.table, self.detector, self.categories_digest, settings]

    def _with_regions(self, segment: Segment) -> pa.Table:
        store, pairs = self.job.store, self.job.store.read_table(segment.table)
        queries, listed = self._queries(pairs), category_queries(self.categories.read())
        vectors, category_vectors = (
            phrase_cache(store, self.detector, at) for at in (segment.name, _CATEGORIES_SEGMENT)
        )
        regions, of_listed = {}, None
        for key, candidates in CandidateCache(store, self.detector, segment.name).items():
            if key in queries:
                of_listed = of_listed or [category_vectors[query.words] for query in listed]
                matrix = np.array([vectors[query.words] for query in queries[key]] + of_listed)
                regions[key] = matched_regions(candidates, queries[key] + listed, matrix, self.job.settings.regions)
        regions |= self._published_regions(segment.name, {key: queries[key] for key in queries.keys() - regions.keys()})
        # On every pair of a sample, because any of them may be the one that is published.
        column = pa.array([regions.get(key, []) for key in pairs["sample"].to_pylist()], pa.list_(REGION))
        return with_columns(pairs, regions=column)

    def _queries(self, pairs: pa.Table) -> dict[str, list[Query]]:
        """An image that nothing is asked of can wait for the version that gives it a text."""
        has_categories = bool(self.categories.read())
        queries = ((key, text_queries(texts.values())) for key, texts in _texts_by_sample(pairs).items())
        return {key: own for key, own in queries if own or has_categories}

    def _published_regions(self, segment: str, queries: dict[str, list[Query]]) -> dict[str, Regions]:
        """For those of these samples that were published with the same queries."""
        if not (queries and self.published and (files := self.published.files(segment))):
            return {}
        if (table := readable(self.job.store, files.regions)) is None:
            return {}
        regions: dict[str, Regions] = {
            key: []
            for key, texts in self.published.texts(segment).items()
            if key in queries and text_queries(text for text in texts if text["kind"] != "ocr") == queries[key]
        }
        for region in table.to_pylist():
            regions.get(region.pop("sample"), []).append(region)
        return regions


@cache
def _halves(detector: PinnedDetector) -> tuple[BoxFinder, PhraseEmbedder]:
    fields = str(detector_folder(detector.model, detector.revision)), detector.revision, detector.precision
    return BoxFinder(*fields), PhraseEmbedder(*fields)


def _words(queries: Iterable[Query]) -> list[str]:
    return sorted((query.words for query in queries), key=len)


def _texts_by_sample(pairs: pa.Table) -> dict[str, dict[int, dict[str, Any]]]:
    """The captions that each live sample will be published with, by their numbers."""
    texts: dict[str, dict[int, dict[str, Any]]] = {}
    for pair in pairs.filter(is_live(pairs)).select(["sample", "text_index", "text", "lang"]).to_pylist():
        own = texts.setdefault(pair["sample"], {})
        if pair["text_index"] is not None:
            own.setdefault(pair["text_index"], pair)
    return texts
