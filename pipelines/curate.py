"""The curation job: its stages in order."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from pairloom.curation.dataset.manifest import Content, Manifest, Source, newest_manifest, publish_manifest
from pairloom.curation.dataset.reader import Dataset
from pairloom.curation.errors import PairloomError
from pairloom.curation.filters.blocklists import Blocklists
from pairloom.curation.filters.settings import FilterSettings
from pairloom.curation.models.reference import pin_reference
from pairloom.curation.progress import say
from pairloom.curation.report.content import check_not_empty, report_of
from pairloom.curation.report.summary import combined
from pairloom.curation.sources.reading import locate
from pairloom.curation.sources.settings import SourceSettings
from pairloom.curation.storage import Store
from pairloom.pipelines import grouping
from pairloom.pipelines.embedding import embed
from pairloom.pipelines.engine.engine import Engine, Runner
from pairloom.pipelines.fetch import fetch
from pairloom.pipelines.ingest import ingest
from pairloom.pipelines.job import Home, Job
from pairloom.pipelines.near_duplicates import find_matches
from pairloom.pipelines.publishing import publish_parts
from pairloom.pipelines.reporting import store_report
from pairloom.pipelines.request import Request, remembered

# An evaluation image counts whatever its size or text.
_NO_FILTERS = FilterSettings(min_side=0, blank=False)


class Outcome(NamedTuple):
    dataset: Dataset
    is_new: bool


def run_curation(store: Store, request: Request, runner: Runner) -> Outcome:
    while True:
        previous = newest_manifest(store)
        job = Job(store, request.settings_after(previous))
        blocklists = Blocklists.read(job.settings.filter)
        located = replace(request, sources=locate(request.sources), excluded=locate(request.excluded))
        with Engine(store, runner, preload=__name__) as engine:
            manifest = _next_version(engine, job, located, blocklists, previous)
        try:
            if manifest is not previous:
                publish_manifest(store, manifest)
            return Outcome(Dataset(store, manifest), is_new=manifest is not previous)
        except FileExistsError:
            say(f"Another job published version {manifest.version} first; adding to that one.")


def _next_version(
    engine: Engine, job: Job, request: Request, blocklists: Blocklists, previous: Manifest | None
) -> Manifest:
    """Gives `previous` back if nothing has changed."""
    store, settings = job.store, job.settings
    reference = None
    if settings.embed.enabled:
        reference = pin_reference(settings.embed.model, previous.reference if previous else None)
    sources = ingest(engine, job, request.sources, settings.source, previous.sources if previous else [])
    excluded = ingest(engine, job, request.excluded, SourceSettings(), previous.excluded if previous else [])
    splits = fetch(engine, job, [split for source in sources for split in source.splits], blocklists)
    total = sum(split.pairs for split in splits)

    screened = grouping.screen(engine, job, splits, blocklists)
    images = grouping.find_images(engine, job, screened, previous, total)
    evaluation = {source.location: _evaluation_images(engine, job, source) for source in excluded}
    matches, dedup = find_matches(engine, job, images, evaluation, previous)
    homes = grouping.merge(engine, job, screened, images, matches, total)
    if reference:
        homes = embed(engine, job, homes, reference)
    parts, summaries = publish_parts(engine, job, homes, reference, previous)
    if (written := sum(part.pair_count for part in parts)) != total:
        raise PairloomError(f"{total:,} pairs were read but {written:,} reached the ledger; nothing was published")

    content = Content(
        settings=remembered(settings),
        sources=sources,
        excluded=excluded,
        parts=parts,
        reference=reference,
        dedup=dedup,
        matches=matches,
    )
    if previous and content.same_as(previous):
        return previous
    summary = combined(map(store.read_json, summaries))
    check_not_empty(summary["counts"])
    version, created = previous.version + 1 if previous else 1, datetime.now(UTC)
    about = {"version": version, "created": created.isoformat(timespec="seconds"), "seconds": engine.seconds}
    report, page = store_report(store, about | report_of(store, content, summary, previous), images)
    return Manifest(**dict(content), version=version, created=created, report=report, report_page=page)


def _evaluation_images(engine: Engine, job: Job, source: Source) -> list[Home]:
    job = replace(job, settings=job.settings.model_copy(update={"filter": _NO_FILTERS}))
    nothing_blocked = Blocklists.read(_NO_FILTERS)
    screened = grouping.screen(engine, job, fetch(engine, job, source.splits, nothing_blocked), nothing_blocked)
    images = grouping.find_images(engine, job, screened, None, sum(split.pairs for split in source.splits))
    if not images:
        raise PairloomError(f"--exclude {source.location} holds no image that can be read")
    return images
