"""The curation job: its stages in order."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.progress import say
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import Content, Manifest, Source
from pairloom.curation.dataset.paths import SourcePaths
from pairloom.curation.filters.blocklists import Blocklists
from pairloom.curation.filters.settings import FilterSettings
from pairloom.curation.report.content import report_of, same_doubts
from pairloom.curation.report.losses import check_losses, check_not_empty
from pairloom.curation.report.notes import notes_of
from pairloom.curation.report.summary import combined
from pairloom.pipelines.engine.engine import Engine, Runner
from pairloom.pipelines.jobs.preparation import Prepared
from pairloom.pipelines.jobs.request import Request, remembered
from pairloom.pipelines.jobs.source_changes import vanished_sources
from pairloom.pipelines.jobs.versioning import Attempt, Published, publish_next
from pairloom.pipelines.stages.clean import clean
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.embed import embed
from pairloom.pipelines.stages.exact_duplicates import find_images
from pairloom.pipelines.stages.judge.balance import balance
from pairloom.pipelines.stages.judge.content import filter_content
from pairloom.pipelines.stages.judge.prune import prune
from pairloom.pipelines.stages.judge.scores import filter_by_score
from pairloom.pipelines.stages.merge import merge
from pairloom.pipelines.stages.near_duplicates.matches import find_matches
from pairloom.pipelines.stages.publish import publish_parts
from pairloom.pipelines.stages.regions import find_regions
from pairloom.pipelines.stages.report import store_report
from pairloom.pipelines.stages.restore import restore_embeddings
from pairloom.pipelines.stages.segments import Segment
from pairloom.pipelines.stages.sources import SourceStage
from pairloom.pipelines.stages.takedown.keep_out import keep_out

# An evaluation image counts whatever its size or text.
_NO_FILTERS = FilterSettings(min_side=0, blank=False)


class StagedVersion(NamedTuple):
    """A version that is stored, but has no manifest yet."""

    content: Content
    summaries: list[str]


def run_curation(store: Store, request: Request, runner: Runner) -> Published:
    def prepare() -> Attempt:
        prepared = Prepared.of(store, request)
        return Attempt(prepared.previous, partial(_next_version, prepared))

    return publish_next(store, runner, prepare, preload=__name__)


def stage_version(engine: Engine, prepared: Prepared) -> StagedVersion:
    job, previous, reference, detector = prepared.job, prepared.previous, prepared.reference, prepared.detector
    reader = SourceStage(engine, job, previous, prepared.sources)
    sources = reader.read(rules_changed=prepared.rules_changed)
    excluded = reader.read_excluded(prepared.excluded)
    sources, splits = reader.fetch(sources, prepared.blocklists, allow_loss=prepared.allow_loss)
    job = keep_out(engine, job, splits, previous)
    total = sum(split.pairs for split in splits)

    cleaned = clean(engine, job, splits, prepared.blocklists)
    evaluation = {source.location: _evaluation_images(engine, job, source) for source in excluded}
    found = find_matches(engine, job, find_images(engine, job, cleaned, previous, total), evaluation, previous)
    matches, dedup = list(found.tables.values()), found.dedup
    segments = merge(engine, job, cleaned, previous, matches, total)

    if reference and previous and previous.reference == reference:
        restore_embeddings(engine, job, previous, reference)
    segments = embed(engine, job, segments, reference) if reference else segments
    segments = filter_content(engine, job, segments, reference, prepared.classifier)
    segments = filter_by_score(engine, job, segments)
    segments = prune(engine, job, segments, reference)
    segments = balance(engine, job, segments, prepared.concepts)
    # Last, because it is the dearest stage and no verdict depends on it.
    segments = find_regions(engine, job, segments, detector, prepared.categories) if detector else segments

    paths = SourcePaths(source.location for source in sources)
    parts, summaries = publish_parts(engine, job, segments, reference, previous, paths, matches)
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
    return StagedVersion(content, summaries)


def _evaluation_images(engine: Engine, job: JobContext, source: Source) -> list[Segment]:
    job = replace(job, settings=job.settings.model_copy(update={"filter": _NO_FILTERS}))
    splits, nothing_blocked = source.splits, Blocklists.read(_NO_FILTERS)
    cleaned = clean(engine, keep_out(engine, job, splits, None), splits, nothing_blocked)
    images = find_images(engine, job, cleaned, None, sum(split.pairs for split in source.splits))
    if not images:
        raise PairloomError(f"--exclude {source.location} holds no image that can be read")
    return images


def _next_version(prepared: Prepared, engine: Engine) -> Manifest:
    store, previous, (content, summaries) = engine.store, prepared.previous, stage_version(engine, prepared)
    unread = [at for wanted in (prepared.sources, prepared.excluded) for at in wanted.kept if at not in wanted.named]
    notes = notes_of(content, previous, vanished_sources(unread), prepared.skipped)
    earlier = store.read_json(previous.report.path) if previous else None
    if previous and earlier and content.same_as(previous) and same_doubts(store, content.matches, previous.matches):
        for line in notes["notes"]:
            if content.paths.short_inside(line) not in earlier.get("notes", ()):
                say(line)
        return previous
    summary = combined(map(store.read_json, summaries))
    check_not_empty(summary["counts"])
    version, created = previous.version + 1 if previous else 1, datetime.now(UTC)
    about = {"version": version, "created": created.isoformat(timespec="seconds"), "seconds": engine.seconds}
    report = about | report_of(store, content, summary, previous) | notes
    if earlier and not prepared.allow_loss:
        check_losses(report, earlier)
    return Manifest(**dict(content) | store_report(store, report, content), version=version, created=created)
