"""Everything that a job reads or checks before its first stage, so that a mistake costs no work."""

from dataclasses import dataclass
from typing import Self

from pairloom.curation.core.errors import UsageError
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import Manifest, PinnedDetector, Reference, newest_manifest
from pairloom.curation.filters.balance import Concepts
from pairloom.curation.filters.blocklists import Blocklists
from pairloom.curation.filters.custom import code_digest
from pairloom.curation.models.reference import pin_reference
from pairloom.curation.regions.preparation import category_names, pin_detector
from pairloom.curation.sources.lists import lines_of
from pairloom.curation.sources.reading import locate
from pairloom.curation.takedown.removals import Takedowns
from pairloom.pipelines.jobs.request import Request
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.judge.content import pin_classifier


@dataclass(frozen=True, kw_only=True)
class Prepared:
    job: JobContext
    previous: Manifest | None
    sources: list[str]
    excluded: list[str]
    blocklists: Blocklists
    concepts: list[str]
    reference: Reference | None
    classifier: str | None
    detector: PinnedDetector | None
    categories: list[str]

    @classmethod
    def of(cls, store: Store, request: Request) -> Self:
        previous = newest_manifest(store)
        settings = request.settings_after(previous)
        job, concepts = JobContext(store, settings, Takedowns.read(store)), []
        if settings.filter.function:
            code_digest(settings.filter.function)
        if settings.balance.concepts:
            concepts = lines_of(settings.balance.concepts, "balance.concepts")
            if not Concepts(concepts):
                raise UsageError(f"balance.concepts: {settings.balance.concepts} lists no concept")
        embed, earlier = settings.embed, previous.reference if previous else None
        regions = settings.regions
        return cls(
            job=job,
            previous=previous,
            blocklists=Blocklists.read(settings.filter),
            concepts=concepts,
            sources=locate(request.sources),
            excluded=locate(request.excluded),
            classifier=pin_classifier(job),
            reference=pin_reference(embed.model, embed.precision, earlier) if embed.enabled else None,
            categories=category_names(regions) if regions.enabled else [],
            detector=pin_detector(regions, previous.detector if previous else None) if regions.enabled else None,
        )
