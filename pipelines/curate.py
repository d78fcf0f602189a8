"""The curation job: its stages in order."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from pairloom.curation.dataset.manifest import Content, Manifest, Source, publish_manifest
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.errors import PairloomError
from pairloom.curation.filters.blocklists import Blocklists
from pairloom.curation.filters.settings import FilterSettings
from pairloom.curation.progress import say
from pairloom.curation.regions.preparation import category_names, pin_detector
from pairloom.curation.report.content import check_not_empty, report_of
from pairloom.curation.report.summary import combined
from pairloom.curation.sources.settings import SourceSettings
from pairloom.curation.storage import Store
from pairloom.pipelines import grouping
from pairloom.pipelines.embedding import embed
from pairloom.pipelines.engine.engine import Engine, Runner
from pairloom.pipelines.fetch import fetch
from pairloom.pipelines.ingest import ingest
from pairloom.pipelines.job import Home, Job
from pairloom.pipelines.judging.balance import balance
from pairloom.pipelines.judging.content import filter_content
from pairloom.pipelines.judging.pruning import prune
from pairloom.pipelines.judging.scores import filter_by_score
from pairloom.pipelines.near_duplicates import find_matches
from pairloom.pipelines.preparation import Prepared
from pairloom.pipelines.publishing import publish_parts
from pairloom.pipelines.regions import find_regions
from pairloom.pipelines.reporting import store_report
from pairloom.pipelines.request import Request, remembered

# An evaluation image counts whatever its size or text.
_NO_FILTERS = FilterSettings(min_side=0, blank=False)


class Outcome(NamedTuple):
    dataset: Dataset
    is_new: bool


class Draft(NamedTuple):
    """A version that is stored, but has no manifest yet."""

    content: Content
    summaries: list[str]
    images: list[Home]


def run_curation(store: Store, request: Request, runner: Runner) -> Outcome:
    while True:
        prepared = Prepared.of(store, request)
        with Engine(store, runner, preload=__name__) as engine:
            draft = build_draft(engine, prepared)
        if prepared.previous and draft.content.same_as(prepared.previous):
            return Outcome(Dataset(store, prepared.previous), is_new=False)
        manifest = _with_report(store, draft, prepared.previous, engine.seconds)
        try:
            publish_manifest(store, manifest)
            return Outcome(Dataset(store, manifest), is_new=True)
        except FileExistsError:
            say(f"Another job published version {manifest.version} first; adding to that one.")


def build_draft(engine: Engine, prepared: Prepared) -> Draft:
    job, previous, reference = prepared.job, prepared.previous, prepared.reference
    regions = job.settings.regions
    categories = category_names(regions) if regions.enabled else []
    detector = pin_detector(regions, previous.detector if previous else None) if regions.enabled else None
    sources = ingest(engine, job, prepared.sources, job.settings.source, previous.sources if previous else [])
    excluded = ingest(engine, job, prepared.excluded, SourceSettings(), previous.excluded if previous else [])
    splits = fetch(engine, job, [split for source in sources for split in source.splits], prepared.blocklists)
    total = sum(split.pairs for split in splits)

    screened = grouping.screen(engine, job, splits, prepared.blocklists)
    images = grouping.find_images(engine, job, screened, previous, total)
    evaluation = {source.location: _evaluation_images(engine, job, source) for source in excluded}
    matches, dedup = find_matches(engine, job, images, evaluation, previous)
    homes = grouping.merge(engine, job, screened, images, matches, total)

    homes = embed(engine, job, homes, reference) if reference else homes
    homes = filter_content(engine, job, homes, reference, prepared.classifier)
    homes = filter_by_score(engine, job, homes)
    homes = prune(engine, job, homes, reference)
    homes = balance(engine, job, homes, prepared.concepts)
    # Last, because it is the dearest stage and no verdict depends on it.
    homes = find_regions(engine, job, homes, detector, categories) if detector else homes

    parts, summaries = publish_parts(engine, job, homes, reference, previous)
    if (written := sum(part.pair_count for part in parts)) != total:
        raise PairloomError(f"{total:,} pairs were read but {written:,} reached the ledger; nothing was published")
    content = Content(
        settings=remembered(job.settings),
        sources=sources,
        excluded=excluded,
        parts=parts,
        reference=reference,
        detector=detector,
        dedup=dedup,
        matches=matches,
    )
    return Draft(content, summaries, images)


def _evaluation_images(engine: Engine, job: Job, source: Source) -> list[Home]:
    job = replace(job, settings=job.settings.model_copy(update={"filter": _NO_FILTERS}))
    nothing_blocked = Blocklists.read(_NO_FILTERS)
    screened = grouping.screen(engine, job, fetch(engine, job, source.splits, nothing_blocked), nothing_blocked)
    images = grouping.find_images(engine, job, screened, None, sum(split.pairs for split in source.splits))
    if not images:
        raise PairloomError(f"--exclude {source.location} holds no image that can be read")
    return images


def _with_report(store: Store, draft: Draft, previous: Manifest | None, seconds: dict[str, float]) -> Manifest:
    summary = combined(map(store.read_json, draft.summaries))
    check_not_empty(summary["counts"])
    version, created = previous.version + 1 if previous else 1, datetime.now(UTC)
    about = {"version": version, "created": created.isoformat(timespec="seconds"), "seconds": seconds}
    report, page = store_report(store, about | report_of(store, draft.content, summary, previous), draft.images)
    return Manifest(**dict(draft.content), version=version, created=created, report=report, report_page=page)
