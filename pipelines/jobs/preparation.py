"""Everything that a job reads or checks before its first stage, so that a mistake costs no work."""

from dataclasses import dataclass
from typing import Self

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.errors import UsageError
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import Manifest, PinnedDetector, Reference, newest_manifest
from pairloom.curation.dedup.reviews import reviews_since
from pairloom.curation.filters.balance import Concepts
from pairloom.curation.filters.blocklists import Blocklists
from pairloom.curation.filters.custom import code_digest
from pairloom.curation.models.reference import pin_reference
from pairloom.curation.regions.preparation import category_names, pin_detector
from pairloom.curation.settings import CurateSettings
from pairloom.curation.sources.lists import lines_of
from pairloom.curation.sources.notes import Notes
from pairloom.curation.sources.reading import check_settings, locate
from pairloom.curation.sources.settings import SourceSettings
from pairloom.curation.takedown.removals import Takedowns
from pairloom.pipelines.jobs.request import Request, remembered
from pairloom.pipelines.jobs.source_changes import kept_sources, source_list
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.judge.content import pin_classifier
from pairloom.pipelines.stages.sources import SourceList

# No verdict depends on these alone.
_WITHOUT_VERDICTS = ("embed.", "regions.", "image.ocr", "publish.shard_samples")


@dataclass(frozen=True, kw_only=True)
class Prepared:
    job: JobContext
    previous: Manifest | None
    sources: SourceList
    excluded: SourceList
    skipped: Notes
    """The files that a glob matched, but that are no sources."""
    rules_changed: bool
    """Whether a pair that the previous version turned away might now be let in."""
    allow_loss: bool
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
        with_ocr = digest(settings.image.model_copy(update={"ocr": True}))
        named_with_ocr = bool(previous and any(source.stored_with == with_ocr for source in previous.sources))
        job, concepts = JobContext(store, settings, Takedowns.read(store), named_with_ocr=named_with_ocr), []
        if settings.filter.function:
            code_digest(settings.filter.function)
        if settings.balance.concepts:
            concepts = lines_of(settings.balance.concepts, "balance.concepts")
            if not Concepts(concepts):
                raise UsageError(f"balance.concepts: {settings.balance.concepts} lists no concept")
        embed, earlier = settings.embed, previous.reference if previous else None
        regions = settings.regions
        earlier_sources, earlier_excluded = (previous.sources, previous.excluded) if previous else ([], [])
        locations = [source.location for source in (*earlier_sources, *earlier_excluded)]
        places = kept_sources(locations, request.moved, request.removed)
        named = locate(request.sources, skipped := Notes())
        check_settings(named, settings.source)
        return cls(
            job=job,
            previous=previous,
            blocklists=Blocklists.read(settings.filter),
            concepts=concepts,
            sources=source_list(earlier_sources, places, named, settings.source),
            skipped=skipped,
            excluded=source_list(earlier_excluded, places, locate(request.excluded), SourceSettings()),
            rules_changed=bool(previous and _rules_changed(store, settings, previous)),
            allow_loss=request.allow_loss,
            classifier=pin_classifier(job),
            reference=pin_reference(embed.model, embed.precision, earlier) if embed.enabled else None,
            categories=category_names(regions) if regions.enabled else [],
            detector=pin_detector(regions, previous.detector if previous else None) if regions.enabled else None,
        )


def _rules_changed(store: Store, settings: CurateSettings, previous: Manifest) -> bool:
    changed = (key for key, value in remembered(settings).items() if previous.settings.get(key, value) != value)
    is_reviewed = reviews_since(store, previous.created) > 0
    return (
        is_reviewed or bool(settings.filter.function) or not all(key.startswith(_WITHOUT_VERDICTS) for key in changed)
    )
