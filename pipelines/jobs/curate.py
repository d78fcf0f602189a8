"""The curation job: its stages in order."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.progress import say
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.carried import Carried, read_carried
from pairloom.curation.dataset.manifest import Content, Manifest, Source, StagedSplit
from pairloom.curation.dataset.paths import SourcePaths
from pairloom.curation.report.content import report_of, same_doubts
from pairloom.curation.report.losses import check_losses, check_not_empty
from pairloom.curation.report.notes import notes_of, ocr_notes
from pairloom.curation.report.summary import Summary
from pairloom.curation.report.totals import totals_of, with_doubts
from pairloom.pipelines.engine.chain import Chain, Later
from pairloom.pipelines.engine.engine import Engine, Runner
from pairloom.pipelines.jobs.carrying import (
    all_merged,
    basis_of,
    image_count,
    images_of,
    judges_all,
    next_basis,
    only_gains,
    segments_to_judge,
    still_holds,
    with_untouched,
)
from pairloom.pipelines.jobs.preparation import Prepared
from pairloom.pipelines.jobs.request import Request, remembered
from pairloom.pipelines.jobs.source_changes import vanished_sources
from pairloom.pipelines.jobs.versioning import Attempt, Published, publish_next
from pairloom.pipelines.stages.clean import clean
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.detours import Size
from pairloom.pipelines.stages.exact_duplicates import find_images, index_images
from pairloom.pipelines.stages.excluded import find_evaluation_images
from pairloom.pipelines.stages.fetch import fetch, fetched_bundles, index_outcomes
from pairloom.pipelines.stages.index_names import searched_tables
from pairloom.pipelines.stages.judge.chain import Judges, judging
from pairloom.pipelines.stages.merge import merge, merge_inputs
from pairloom.pipelines.stages.near_duplicates.matches import find_matches
from pairloom.pipelines.stages.publish import publish_parts
from pairloom.pipelines.stages.report import store_report
from pairloom.pipelines.stages.segments import Segment
from pairloom.pipelines.stages.sources import Read, SourceStage, with_splits
from pairloom.pipelines.stages.takedown.keep_out import erase_met, keep_out


class StagedVersion(NamedTuple):
    """A version that is stored, but has no manifest yet."""

    content: Content
    summary: Summary
    carried: Carried
    """For the next job."""
    indexed: list[str]
    """Markers that can go once it is published."""


class _Fetched(NamedTuple):
    job: JobContext
    """It knows what the check against takedowns has found."""
    splits: dict[int, StagedSplit]
    """Those that are not carried, by their numbers."""
    excluded: list[Source]
    evaluation: dict[str, list[Segment]]


def run_curation(store: Store, request: Request, runner: Runner) -> Published:
    indexed: list[str] = []

    def prepare() -> Attempt:
        prepared = Prepared.of(store, request)
        return Attempt(prepared.previous, partial(_next_version, prepared, indexed))

    published = publish_next(store, runner, prepare, preload=__name__)
    store.remove_files(indexed if published.is_new else [])
    return published


def stage_version(engine: Engine, prepared: Prepared, *, may_carry: bool = True) -> StagedVersion:
    """Works on the rows that are new and on those that they touch. With nothing carried, every row is new.

    It takes four pipelines: one reads, one fetches, one cleans and finds copies, and one judges and publishes.
    """
    previous, reference, store, chain = prepared.previous, prepared.reference, prepared.job.store, Chain(engine)
    basis, carried, earlier = basis_of(prepared), read_carried(store, previous), previous.parts if previous else []
    reader = SourceStage(engine, prepared.job, previous, prepared.sources, prepared.excluded)
    may_carry = may_carry and still_holds(store, carried, basis)
    read = reader.read(prepared.blocklists, rules_changed=prepared.rules_changed, may_carry=may_carry)
    carried, redone = (carried, []) if read.carried_splits else (Carried(urls=carried.urls), earlier)

    job, splits, excluded, evaluation = _fetched(chain, prepared, reader, read, carried)
    sources, total = with_splits(read.sources, splits), sum(split.pairs for split in splits.values())

    cleaned = clean(chain, lambda: job, partial(fetched_bundles, splits), prepared.blocklists, total)
    met_again = find_images(chain, job, cleaned, redone, carried, total).met_again
    gone = () if read.carried_splits else None
    found = find_matches(engine, job, [], evaluation, previous, gone=gone, before=chain.taken())
    if previous and not only_gains(store, carried, previous, found.tables):
        return stage_version(engine, prepared, may_carry=False)
    images, matches = images_of(found), list(found.tables.values())
    changed = [Segment(name, *at, at[1]) for name, at in images.items() if carried.images.get(name) != at]

    urls, indexed = index_outcomes(chain, job, carried.urls, sum(split.urls for split in splits.values()))
    keys = index_images(chain, job, carried.keys, changed)
    inputs = merge_inputs(cleaned(), met_again(), changed, found.tables, redone, carried)
    merged = merge(chain, job, inputs, previous, carried)
    wanting = partial(segments_to_judge, merged, carried, earlier, job.settings)
    whole = Size(sum(count for _, count in images.values()), sum(source.pair_count for source in sources))
    estimate = whole if judges_all(job.settings) else Size(sum(at.images for at in changed), total)
    segments = _judged(chain, replace(prepared, job=job), wanting, estimate)
    size, paths = partial(image_count, merged, carried), SourcePaths(source.location for source in sources)
    searched = searched_tables([] if redone else earlier, matches)
    parts, fresh = publish_parts(chain, job, segments, reference, earlier, paths, size, searched, total)
    parts = with_untouched(parts, earlier) if read.carried_splits else parts

    wanted, written = sum(source.pair_count for source in sources), sum(part.pair_count for part in parts)
    if written != wanted:
        raise PairloomError(f"{wanted:,} pairs were read but {written:,} reached the ledger; nothing was published")
    content = Content(
        settings=remembered(job.settings),
        sources=sources,
        excluded=excluded,
        parts=parts,
        reference=reference,
        detector=prepared.detector,
        dedup=found.dedup,
        matches=matches,
    )
    totals = totals_of(store, parts, fresh, carried.summaries)
    totals = with_doubts(store, totals, matches, previous.matches if previous else [], carried.summaries)
    carried = Carried(
        basis=next_basis(store, basis, content, totals.summary),
        urls=urls(),
        keys=keys(),
        images=images,
        merged=all_merged(merged, carried),
        evaluation=evaluation,
        summaries=totals.stored,
    )
    return StagedVersion(content, totals.summary, carried, indexed)


def _fetched(chain: Chain, prepared: Prepared, reader: SourceStage, read: Read, carried: Carried) -> _Fetched:
    job, previous = prepared.job, prepared.previous
    splits = reader.to_fetch(read)
    held = [] if read.carried_splits else find_evaluation_images(chain, job, read.excluded, carried.urls)
    fetched = fetch(chain, job, splits, prepared.blocklists, carried.urls)
    checked = keep_out(chain, job, fetched.bundles, previous, sum(split.pairs for split in splits.values()))
    filled = fetched.filled if prepared.allow_loss else reader.with_earlier_images(chain, read, fetched)
    chain.run()
    job = erase_met(chain.engine, checked.job(), [checked, *(at.checked for at in held)])
    for each in (*(at.fetched for at in held), fetched):
        each.check_failures(job, previous)
    evaluation = {location: list(map(Segment._make, segments)) for location, segments in carried.evaluation.items()}
    return _Fetched(
        job,
        filled(),
        [at.downloaded(job) for at in held] or read.excluded,
        evaluation | {at.source.location: at.images() for at in held},
    )


def _judged(chain: Chain, prepared: Prepared, merged: Later[list[Segment]], size: Size) -> Later[list[Segment]]:
    judges = Judges(prepared.reference, prepared.classifier, prepared.concepts, prepared.detector, prepared.categories)
    if not (stages := judging(chain.engine, prepared.job, judges, prepared.previous, size)):
        return merged
    judged = chain.add(merged, *stages)
    return lambda: list(map(Segment._make, judged()))


def _next_version(prepared: Prepared, indexed: list[str], engine: Engine) -> Manifest:
    store, previous = engine.store, prepared.previous
    content, summary, carried, indexed[:] = stage_version(engine, prepared)
    unread = [at for wanted in (prepared.sources, prepared.excluded) for at in wanted.kept if at not in wanted.named]
    notes = notes_of(content, previous, vanished_sources(unread), prepared.skipped)
    notes["notes"] += ocr_notes(summary["counts"])
    earlier = store.read_json(previous.report.path) if previous else None
    if previous and earlier and content.same_as(previous) and same_doubts(store, content.matches, previous.matches):
        for line in notes["notes"]:
            if content.paths.short_inside(line) not in earlier.get("notes", ()):
                say(line)
        return previous
    check_not_empty(summary["counts"])
    version, created = previous.version + 1 if previous else 1, datetime.now(UTC)
    about = {"version": version, "created": created.isoformat(timespec="seconds"), "seconds": engine.seconds}
    report = about | report_of(store, content, summary, previous) | notes
    if earlier and not prepared.allow_loss:
        check_losses(report, earlier)
    stored = store_report(store, report, content) | {"carried": carried.stored(store)}
    return Manifest(**dict(content) | stored, version=version, created=created)
