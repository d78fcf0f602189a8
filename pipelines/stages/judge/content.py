"""Drops samples whose image matches unwanted prompts, or a classifier's unwanted labels."""

import json
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from pairloom.curation.core.blobs import digest
from pairloom.curation.dataset.embeddings import VectorCache, embedding_cache
from pairloom.curation.dataset.manifest import Reference
from pairloom.curation.dataset.verdicts import turned_away_samples
from pairloom.curation.filters.content import PROMPT, Classifier, label_columns, prompt_probability
from pairloom.curation.models.locating import CLASSIFIER_FILES, model_folder, revision_of
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.stage import Hints, Stage
from pairloom.pipelines.engine.steps import Block
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.detours import Size, detour, rewriting, signal
from pairloom.pipelines.stages.embed import embedders
from pairloom.pipelines.stages.model_tasks import Chunks, Unseen, embed_texts, model_stage, on_images
from pairloom.pipelines.stages.segments import Segment, live_samples


def pin_classifier(job: JobContext) -> str | None:
    """Its revision. Checks the labels, so that a mistake is found before any work."""
    settings = job.settings.content
    if not settings.classifier:
        return None
    folder = model_folder(settings.classifier, needed=CLASSIFIER_FILES)
    label_columns(json.loads(Path(folder, "config.json").read_bytes()).get("id2label", {}), settings.labels)
    return revision_of(folder)


def matching_prompts(engine: Engine, job: JobContext, size: Size, reference: Reference) -> list[Stage]:
    if not job.settings.content.prompts:
        return []
    steps = detour(_ask_for_prompts, partial(_embed_prompts, job, reference))
    return [
        Stage("Embedding prompts", steps, total=1, unit="lists", hints=Hints(accelerator=True)),
        rewriting(job, "Matching prompts", size, partial(_judge_by_prompts, job, reference)),
    ]


def classifying(engine: Engine, job: JobContext, size: Size, revision: str) -> list[Stage]:
    return [
        model_stage(engine, "Classifying", size, partial(_unseen, job, revision), partial(_classify, job, revision)),
        rewriting(job, "Filtering by class", size, partial(_judge_by_classifier, job, revision)),
    ]


def _prompts(job: JobContext) -> list[list[str]]:
    settings = job.settings.content
    return [[PROMPT.format(prompt) for prompt in prompts] for prompts in (settings.prompts, settings.neutral_prompts)]


def _ask_for_prompts(_: Segment) -> list[Block]:
    return [signal("prompts")]


def _embed_prompts(job: JobContext, reference: Reference, *_: object) -> None:
    cached, (unwanted, neutral) = embedding_cache(job.store, reference, "prompts", "text"), _prompts(job)
    if missing := cached.missing(unwanted + neutral):
        embed_texts(embedders(reference)[1], job.settings.embed.device, [missing], cached)


def _judge_by_prompts(job: JobContext, reference: Reference, segment: Segment, pairs: pa.Table) -> pa.Table:
    if not (keys := live_samples(pairs)["sample"].to_pylist()):
        return pairs
    unwanted, neutral = map(embedding_cache(job.store, reference, "prompts", "text").matrix, _prompts(job))
    images = embedding_cache(job.store, reference, segment.name, "image").matrix(keys)
    return _drop_likely(job, pairs, keys, prompt_probability(images, unwanted, neutral, reference.scale), "prompts")


@cache
def _classifier(name: str, revision: str, labels: tuple[str, ...]) -> Classifier:
    return Classifier(str(model_folder(name, revision, needed=CLASSIFIER_FILES)), revision, labels)


def _probabilities(job: JobContext, revision: str, segment: str) -> VectorCache:
    return VectorCache(job.store, f"staging/classified/{digest(revision, job.settings.content.labels)}/{segment}")


def _unseen(job: JobContext, revision: str, segment: Segment) -> Unseen:
    samples = live_samples(job.store.read_table(segment.table))
    return Unseen(samples, set(_probabilities(job, revision, segment.name).missing(samples["sample"].to_pylist())))


def _classify(job: JobContext, revision: str, task: Chunks) -> None:
    settings, cached = job.settings.content, _probabilities(job, revision, task.segment)
    classifier = _classifier(settings.classifier, revision, settings.labels)
    for keys, found in on_images(job, classifier, job.settings.embed.device, task.images):
        cached.add(keys, found["probability"][:, None])


def _judge_by_classifier(job: JobContext, revision: str, segment: Segment, pairs: pa.Table) -> pa.Table:
    if not (keys := live_samples(pairs)["sample"].to_pylist()):
        return pairs
    return _drop_likely(job, pairs, keys, _probabilities(job, revision, segment.name).matrix(keys)[:, 0], "classifier")


def _drop_likely(job: JobContext, pairs: pa.Table, keys: list[str], probabilities: np.ndarray, method: str) -> pa.Table:
    likely = {
        key: json.dumps({"method": method, "probability": round(probability, 3)})
        for key, probability in zip(keys, probabilities.tolist(), strict=True)
        if probability >= job.settings.content.threshold
    }
    return turned_away_samples(pairs, likely, "unwanted_content")
