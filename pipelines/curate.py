"""The curation job: its stages in order."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from pairloom.curation.dataset.manifest import Content, Manifest, Source
from pairloom.curation.errors import PairloomError
from pairloom.curation.filters.blocklists import Blocklists
from pairloom.curation.filters.settings import FilterSettings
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
from pairloom.pipelines.takedown.keeping_out import keep_out
from pairloom.pipelines.turns import Attempt, Outcome, publish_next

# An evaluation image counts whatever its size or text.
_NO_FILTERS = FilterSettings(min_side=0, blank=False)


class Draft(NamedTuple):
    """A version that is stored, but has no manifest yet."""

    content: Content
    summaries: list[str]


def run_curation(store: Store, request: Request, runner: Runner) -> Outcome:
    def prepare() -> Attempt:
        prepared = Prepared.of(store, request)
        return Attempt(prepared.previous, partial(_next_version, prepared))

    return publish_next(store, runner, prepare, preload=__name__)


def build_draft(engine: Engine, prepared: Prepared) -> Draft:
    job, previous, reference, detector = prepared.job, prepared.previous, prepared.reference, prepared.detector
    sources = ingest(engine, job, prepared.sources, job.settings.source, previous.sources if previous else [])
    excluded = ingest(engine, job, prepared.excluded, SourceSettings(), previous.excluded if previous else [])
    splits = fetch(engine, job, [split for source in sources for split in source.splits], prepared.blocklists)
    job = keep_out(engine, job, splits, previous)
    total = sum(split.pairs for split in splits)

    screened = grouping.screen(engine, job, splits, prepared.blocklists)
    evaluation = {source.location: _evaluation_images(engine, job, source) for source in excluded}
    find_images = partial(grouping.find_images, engine, job, screened, previous, total)
    matches, dedup = find_matches(engine, job, find_images, evaluation, previous)
    homes = grouping.merge(engine, job, screened, previous, matches, total)

    homes = embed(engine, job, homes, reference) if reference else homes
    homes = filter_content(engine, job, homes, reference, prepared.classifier)
    homes = filter_by_score(engine, job, homes)
    homes = prune(engine, job, homes, reference)
    homes = balance(engine, job, homes, prepared.concepts)
    # Last, because it is the dearest stage and no verdict depends on it.
    homes = find_regions(engine, job, homes, detector, prepared.categories) if detector else homes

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
    return Draft(content, summaries)


def _evaluation_images(engine: Engine, job: Job, source: Source) -> list[Home]:
    job = replace(job, settings=job.settings.model_copy(update={"filter": _NO_FILTERS}))
    nothing_blocked = Blocklists.read(_NO_FILTERS)
    splits = fetch(engine, job, source.splits, nothing_blocked)
    screened = grouping.screen(engine, keep_out(engine, job, splits, None), splits, nothing_blocked)
    images = grouping.find_images(engine, job, screened, None, sum(split.pairs for split in source.splits))
    if not images:
        raise PairloomError(f"--exclude {source.location} holds no image that can be read")
    return images


def _next_version(prepared: Prepared, engine: Engine) -> Manifest:
    store, previous, (content, summaries) = engine.store, prepared.previous, build_draft(engine, prepared)
    if previous and content.same_as(previous):
        return previous
    summary = combined(map(store.read_json, summaries))
    check_not_empty(summary["counts"])
    version, created = previous.version + 1 if previous else 1, datetime.now(UTC)
    about = {"version": version, "created": created.isoformat(timespec="seconds"), "seconds": engine.seconds}
    report = store_report(store, about | report_of(store, content, summary, previous), content)
    return Manifest(**dict(content) | report, version=version, created=created)
