"""All that lies between merging and publishing, as stages of one pipeline."""

from typing import NamedTuple

from pairloom.curation.dataset.manifest import Manifest, PinnedDetector, Reference
from pairloom.curation.regions.preparation import finds_same_regions
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.stage import Stage
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.detours import Size
from pairloom.pipelines.stages.embed import embedding
from pairloom.pipelines.stages.judge.balance import balancing
from pairloom.pipelines.stages.judge.content import classifying, matching_prompts
from pairloom.pipelines.stages.judge.prune import pruning
from pairloom.pipelines.stages.judge.scores import filtering_by_score
from pairloom.pipelines.stages.ocr import reading_text
from pairloom.pipelines.stages.published import PublishedParts
from pairloom.pipelines.stages.regions import finding_regions


class Judges(NamedTuple):
    """What a job has pinned or read for these stages."""

    reference: Reference | None
    classifier: str | None
    concepts: list[str]
    detector: PinnedDetector | None
    categories: list[str]


def judging(engine: Engine, job: JobContext, judges: Judges, previous: Manifest | None, size: Size) -> list[Stage]:
    """Takes segments, and gives each back. There are no stages if none is asked for."""
    reference, classifier, concepts, detector, categories = judges
    settings = job.settings
    has_models = reference or detector or settings.image.ocr
    published = PublishedParts.of(engine, previous.parts) if previous and has_models else None
    stages: list[Stage] = []
    if reference:
        reusable = published if previous and previous.reference == reference else None
        stages += embedding(engine, job, size, reference, reusable)
        stages += matching_prompts(engine, job, size, reference)
    if classifier:
        stages += classifying(engine, job, size, classifier)
    stages += filtering_by_score(engine, job, size)
    stages += pruning(engine, job, reference, size.images)
    stages += balancing(engine, job, size, concepts)
    # These come last, because they are the dearest and no verdict depends on them.
    if settings.image.ocr:
        stages += reading_text(engine, job, size, published if previous and previous.settings["image.ocr"] else None)
    if detector:
        reusable = published if previous and finds_same_regions(previous, detector, settings.regions) else None
        stages += finding_regions(engine, job, size, detector, categories, reusable)
    return stages
