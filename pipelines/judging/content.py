"""Drops samples whose image matches unwanted prompts, or a classifier's unwanted labels."""

import json
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from pairloom.curation.dataset.embeddings import VectorCache, embedding_cache
from pairloom.curation.dataset.manifest import Reference
from pairloom.curation.dataset.packs import read_jpegs
from pairloom.curation.filters.content import PROMPT, Classifier, label_columns, prompt_probability
from pairloom.curation.filters.rules import turned_away_samples
from pairloom.curation.models.locating import CLASSIFIER_FILES, model_folder, revision_of
from pairloom.curation.storage import digest
from pairloom.curation.tables import look_up
from pairloom.pipelines.embedding import reference_encoder
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.job import Home, Job
from pairloom.pipelines.judging.homes import live_samples, rewrite

_BATCH = 16
_CHUNK = 256


def pin_classifier(job: Job) -> str | None:
    """Its revision. Checks the labels, so that a mistake is found before any work."""
    settings = job.settings.content
    if not settings.classifier:
        return None
    folder = model_folder(settings.classifier, needed=CLASSIFIER_FILES)
    label_columns(json.loads(Path(folder, "config.json").read_bytes()).get("id2label", {}), settings.labels)
    return revision_of(folder)


def filter_content(
    engine: Engine, job: Job, homes: list[Home], reference: Reference | None, classifier: str | None
) -> list[Home]:
    if reference and job.settings.content.prompts:
        engine.run("Embedding prompts", [reference], partial(_embed_prompts, job), total=1, unit="tasks")
        homes = rewrite(engine, job, "Matching prompts", homes, partial(_judge_by_prompts, job, reference))
    if classifier:
        homes = rewrite(engine, job, "Classifying", homes, partial(_judge_by_classifier, job, classifier))
    return homes


def _prompts(job: Job) -> list[list[str]]:
    settings = job.settings.content
    return [[PROMPT.format(prompt) for prompt in prompts] for prompts in (settings.prompts, settings.neutral_prompts)]


def _embed_prompts(job: Job, reference: Reference) -> None:
    cached, (unwanted, neutral) = embedding_cache(job.store, reference, "prompts", "text"), _prompts(job)
    for texts in cached.missing(unwanted + neutral, _CHUNK):
        cached.add(texts, reference_encoder(reference, job.settings.embed.device).texts(texts))


def _judge_by_prompts(job: Job, reference: Reference, home: Home, pairs: pa.Table) -> pa.Table:
    if not (keys := live_samples(pairs)["sample"].to_pylist()):
        return pairs
    unwanted, neutral = map(embedding_cache(job.store, reference, "prompts", "text").matrix, _prompts(job))
    images = embedding_cache(job.store, reference, home.name, "image").matrix(keys)
    return _drop_likely(job, pairs, keys, prompt_probability(images, unwanted, neutral, reference.scale), "prompts")


@cache
def _classifier(name: str, revision: str, labels: tuple[str, ...], device: str) -> Classifier:
    return Classifier(str(model_folder(name, revision, needed=CLASSIFIER_FILES)), labels, device)


def _judge_by_classifier(job: Job, revision: str, home: Home, pairs: pa.Table) -> pa.Table:
    settings, samples = job.settings.content, live_samples(pairs)
    if not (keys := samples["sample"].to_pylist()):
        return pairs
    cached = VectorCache(job.store, f"staging/classified/{digest(revision, settings.labels)}/{home.name}")
    for chunk in cached.missing(keys, _CHUNK):
        classifier = _classifier(settings.classifier, revision, settings.labels, job.settings.embed.device)
        jpegs = read_jpegs(job.store, look_up(pa.array(chunk), samples, "sample"))
        batches = [classifier.probability(jpegs[start : start + _BATCH]) for start in range(0, len(jpegs), _BATCH)]
        cached.add(chunk, np.concatenate(batches)[:, None])
    return _drop_likely(job, pairs, keys, cached.matrix(keys)[:, 0], "classifier")


def _drop_likely(job: Job, pairs: pa.Table, keys: list[str], probabilities: np.ndarray, method: str) -> pa.Table:
    likely = {
        key: json.dumps({"method": method, "probability": round(probability, 3)})
        for key, probability in zip(keys, probabilities.tolist(), strict=True)
        if probability >= job.settings.content.threshold
    }
    return turned_away_samples(pairs, likely, "unwanted_content")
