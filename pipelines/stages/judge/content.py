"""Drops samples whose image matches unwanted prompts, or a classifier's unwanted labels."""

import json
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.tables import look_up
from pairloom.curation.dataset.embeddings import VectorCache, embedding_cache
from pairloom.curation.dataset.manifest import Reference
from pairloom.curation.dataset.verdicts import turned_away_samples
from pairloom.curation.filters.content import PROMPT, Classifier, label_columns, prompt_probability
from pairloom.curation.models.locating import CLASSIFIER_FILES, model_folder, revision_of
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.embed import embedders
from pairloom.pipelines.stages.model_tasks import embed_texts, on_images
from pairloom.pipelines.stages.segments import Segment, live_samples, rewrite

_CHUNK = 256


def pin_classifier(job: JobContext) -> str | None:
    """Its revision. Checks the labels, so that a mistake is found before any work."""
    settings = job.settings.content
    if not settings.classifier:
        return None
    folder = model_folder(settings.classifier, needed=CLASSIFIER_FILES)
    label_columns(json.loads(Path(folder, "config.json").read_bytes()).get("id2label", {}), settings.labels)
    return revision_of(folder)


def filter_content(
    engine: Engine, job: JobContext, segments: list[Segment], reference: Reference | None, classifier: str | None
) -> list[Segment]:
    if reference and job.settings.content.prompts:
        engine.run("Embedding prompts", [reference], partial(_embed_prompts, job), total=1, unit="tasks")
        segments = rewrite(engine, job, "Matching prompts", segments, partial(_judge_by_prompts, job, reference))
    if classifier:
        segments = rewrite(engine, job, "Classifying", segments, partial(_judge_by_classifier, job, classifier))
    return segments


def _prompts(job: JobContext) -> list[list[str]]:
    settings = job.settings.content
    return [[PROMPT.format(prompt) for prompt in prompts] for prompts in (settings.prompts, settings.neutral_prompts)]


def _embed_prompts(job: JobContext, reference: Reference) -> None:
    cached, (unwanted, neutral) = embedding_cache(job.store, reference, "prompts", "text"), _prompts(job)
    missing = list(cached.missing(unwanted + neutral, _CHUNK))
    embed_texts(lambda: embedders(reference)[1], job.settings.embed.device, missing, cached)


def _judge_by_prompts(job: JobContext, reference: Reference, segment: Segment, pairs: pa.Table) -> pa.Table:
    if not (keys := live_samples(pairs)["sample"].to_pylist()):
        return pairs
    unwanted, neutral = map(embedding_cache(job.store, reference, "prompts", "text").matrix, _prompts(job))
    images = embedding_cache(job.store, reference, segment.name, "image").matrix(keys)
    return _drop_likely(job, pairs, keys, prompt_probability(images, unwanted, neutral, reference.scale), "prompts")


@cache
def _classifier(name: str, revision: str, labels: tuple[str, ...]) -> Classifier:
    return Classifier(str(model_folder(name, revision, needed=CLASSIFIER_FILES)), revision, labels)


def _judge_by_classifier(job: JobContext, revision: str, segment: Segment, pairs: pa.Table) -> pa.Table:
    settings, samples = job.settings.content, live_samples(pairs)
    if not (keys := samples["sample"].to_pylist()):
        return pairs
    cached = VectorCache(job.store, f"staging/classified/{digest(revision, settings.labels)}/{segment.name}")
    new = [look_up(pa.array(chunk), samples, "sample") for chunk in cached.missing(keys, _CHUNK)]
    classifier = partial(_classifier, settings.classifier, revision, settings.labels)
    for chunk, found in on_images(job, classifier, job.settings.embed.device, new):
        cached.add(chunk, found["probability"][:, None])
    return _drop_likely(job, pairs, keys, cached.matrix(keys)[:, 0], "classifier")


def _drop_likely(job: JobContext, pairs: pa.Table, keys: list[str], probabilities: np.ndarray, method: str) -> pa.Table:
    likely = {
        key: json.dumps({"method": method, "probability": round(probability, 3)})
        for key, probability in zip(keys, probabilities.tolist(), strict=True)
        if probability >= job.settings.content.threshold
    }
    return turned_away_samples(pairs, likely, "unwanted_content")
