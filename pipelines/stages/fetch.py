"""Fetches the images that staged records name by URL.

    records, earlier outcomes ─by URL─▶ settle ─by host─▶ plan ─by queue─▶ fetch ─▶ send back ─by table─▶ fill in

Only those files of earlier outcomes are read that the index names for these URLs, and those that it does not know yet.

Hosts are divided into groups, and each queue of a group has a share of `fetch.per_host`. A group with a large host has
many plans. They wait in the store, and a queue works through its parts of them one at a time, so no task holds more
than a bounded number of URLs. Images go straight into packs.

A URL that redirects to a host of another group is put off until a second round, which groups URLs by their targets.
What is left after that goes to a last round, in which all hosts are one group.
"""

import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.tables import look_up, runs, with_columns
from pairloom.curation.dataset.bundles import Bundle, bundles_of
from pairloom.curation.dataset.hash_index import HashRun
from pairloom.curation.dataset.manifest import Manifest, StagedSplit
from pairloom.curation.dataset.schemas import IMAGE_FACTS
from pairloom.curation.fetching import plan
from pairloom.curation.fetching.failures import DEFERRED, TEMPORARY, check_failure_share, refusal_rules
from pairloom.curation.fetching.outcomes import OUTCOMES, Outcomes, best_first
from pairloom.curation.fetching.urls import hosts_of
from pairloom.curation.filters.blocklists import Blocklists
from pairloom.pipelines.engine.chain import Chain, Later
from pairloom.pipelines.engine.stage import Stage
from pairloom.pipelines.engine.steps import Block, advance, by_hash, by_value
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.indexing import extend_index, look_up_names

_FILES_PER_TASK = 32
_ROUNDS = 3
_FILLED = ["final_url", *IMAGE_FACTS.names]


class Filled(NamedTuple):
    """A table of records after some rounds."""

    records: str
    urls: int
    temporary: Counter[str]
    deferred: int


class Fetched(NamedTuple):
    splits: Mapping[int, StagedSplit]
    rules: str
    tables: Later[dict[str, Filled]]

    def asks_for(self, split: StagedSplit) -> bool:
        return _is_unsettled(split, self.rules)

    def filled(self) -> dict[int, StagedSplit]:
        """The splits with their `fetched` tables."""
        tables = self.tables()

        def filled(split: StagedSplit) -> StagedSplit:
            if not (table := tables.get(split.records) if self.asks_for(split) else None):
                return split if split.fetched else split.model_copy(update={"fetched": split.records})
            rules = None if table.temporary else self.rules
            return split.model_copy(update={"fetched": table.records, "settled_under": rules})

        return {number: filled(split) for number, split in self.splits.items()}

    def bundles(self) -> list[Bundle]:
        return fetched_bundles(self.filled())

    def check_failures(self, job: JobContext, previous: Manifest | None) -> None:
        """Only new rows are judged: old successes must not hide an outage, nor old dead links stop a job."""
        sources = [*previous.sources, *previous.excluded] if previous else []
        published = {split.records for source in sources for split in source.splits}
        new = [table for records, table in self.tables().items() if records not in published]
        temporary = sum((table.temporary for table in new), Counter[str]())
        check_failure_share(temporary, sum(table.urls for table in new), job.settings.fetch)


type UrlIndexes = Mapping[str, list[HashRun]]


@dataclass(frozen=True, kw_only=True)
class FetchRound:
    job: JobContext
    outcomes: Outcomes
    blocklists: Blocklists
    scratch: str
    """A folder of its own, whose name also tells its outcomes from those of other rounds and jobs."""
    is_first: bool
    buckets: int
    groups: int
    has_one_plan: bool
    """For each group."""
    workers: int

    def set_aside(self, key: str, tag: str, table: pa.Table) -> Block:
        """Sends the table's path in its place."""
        return Block(key, tag, pa.table({"path": [self.job.store.put_table(self.scratch, table).path]}))


_Step = Callable[[FetchRound, str, dict[str, pa.Table]], Iterator[Block]]


def fetch(
    chain: Chain, job: JobContext, splits: Mapping[int, StagedSplit], blocklists: Blocklists, indexes: UrlIndexes
) -> Fetched:
    """Finds the facts of these splits' URL rows, unless an earlier job has."""
    rules, rounds = _rules(job, blocklists), list[Later[list[Any]]]()
    bundles = bundles_of({number: split for number, split in splits.items() if _is_unsettled(split, rules)})
    if not bundles:
        return Fetched(splits, rules, dict)
    bundles = list({bundle.records: bundle for bundle in bundles}.values())
    total, outcomes = sum(bundle.urls for bundle in bundles), _outcomes(job)
    runs, unindexed = indexes.get(outcomes.name, []), outcomes.unindexed(has_index=outcomes.name in indexes)
    indexed = look_up_names(chain, "Looking up URLs", runs, lambda: bundles, partial(_urls, job), total)
    most_settled = min(sum(run.entries for run in runs), total * plan.MAX_CHUNK_URLS)
    most_settled += len(unindexed) * plan.MAX_CHUNK_URLS
    groups = plan.group_count(total, job.settings.fetch.per_host)
    # One group follows every redirect at once.
    for number in range(_ROUNDS if groups > 1 else 1):
        this = FetchRound(
            job=job,
            outcomes=outcomes,
            blocklists=blocklists,
            scratch=f"{chain.engine.scratch}/{uuid.uuid4().hex}",
            is_first=not number,
            buckets=plan.bucket_count(total if number else total + most_settled),
            groups=groups if number < _ROUNDS - 1 else 1,
            has_one_plan=total <= plan.MAX_PLAN_URLS,
            workers=chain.engine.workers,
        )
        if number:
            tasks, title = partial(_deferred, bundles, tuple(rounds)), "Following redirects"
        else:
            tasks, title = partial(_first_tasks, bundles, indexed, unindexed), "Fetching"
        rounds.append(chain.add(tasks, Stage(title, _steps(this), total=total, unit="URLs")))
    return Fetched(splits, rules, partial(_after, rounds))


def fetched_bundles(splits: Mapping[int, StagedSplit]) -> list[Bundle]:
    return bundles_of({number: at.model_copy(update={"records": at.fetched}) for number, at in splits.items()})


def has_unsettled(job: JobContext, splits: Sequence[StagedSplit], blocklists: Blocklists) -> bool:
    """Whether asking again might give any of their URLs another outcome."""
    rules = _rules(job, blocklists)
    return any(_is_unsettled(split, rules) for split in splits)


def index_outcomes(
    chain: Chain, job: JobContext, indexes: UrlIndexes, urls: int
) -> tuple[Later[UrlIndexes], list[str]]:
    """`urls` is about how many are new. Also gives the markers to remove once a published version has the index."""
    outcomes = _outcomes(job)
    files = outcomes.unindexed(has_index=outcomes.name in indexes)
    total = min(max(urls, len(files)), len(files) * plan.MAX_CHUNK_URLS)
    entries = partial(_entries, outcomes)
    runs = extend_index(
        chain, "Indexing URLs", indexes.get(outcomes.name, []), partial(_file_tasks, files), entries, total
    )
    return lambda: {outcomes.name: runs()}, list(map(outcomes.marker, files))


def _outcomes(job: JobContext) -> Outcomes:
    return Outcomes(job.store, job.settings.fetch, job.settings.image, job.stored_with)


def _rules(job: JobContext, blocklists: Blocklists) -> str:
    return digest(_outcomes(job).name, refusal_rules(job.settings.fetch), sorted(blocklists.hosts))


def _is_unsettled(split: StagedSplit, rules: str) -> bool:
    return bool(split.urls) and split.settled_under != rules


def _urls(job: JobContext, bundle: Bundle) -> pa.ChunkedArray:
    return bundle.read(job.store, ["url"])["url"].drop_null()


def _entries(outcomes: Outcomes, files: Sequence[str]) -> pa.Table:
    urls = {file: outcomes.read(file, ["url"])["url"] for file in files}
    return pa.concat_tables(pa.table({"text": at, "name": pa.repeat(file, len(at))}) for file, at in urls.items())


def _file_tasks(files: Sequence[str]) -> list[Sequence[str]]:
    return [files[at : at + _FILES_PER_TASK] for at in range(0, len(files), _FILES_PER_TASK)]


def _first_tasks(bundles: Sequence[Bundle], indexed: Later[list[str]], unindexed: Sequence[str]) -> list[Any]:
    return [*bundles, *_file_tasks(sorted({*indexed(), *unindexed}))]


def _deferred(bundles: Sequence[Bundle], rounds: Sequence[Later[list[Any]]]) -> list[Any]:
    tables = _after(rounds)
    return [at._replace(records=tables[at.records].records) for at in bundles if tables[at.records].deferred]


def _after(rounds: Sequence[Later[list[Any]]]) -> dict[str, Filled]:
    """By the table that was read from the source. Each round's records are made from those of the round before."""
    tables: dict[str, Filled] = {}
    for results in rounds:
        firsts = {table.records: first for first, table in tables.items()}
        for given, records, urls, temporary, deferred in results():
            if before := tables.get(first := firsts.get(given, given)):
                urls, temporary = before.urls, before.temporary + Counter(temporary)
            tables[first] = Filled(records, urls, Counter(temporary), deferred)
    return tables


def _steps(this: FetchRound) -> list[Callable[..., Any]]:
    """A shuffle takes time to start, so there is none where each key gets one block and the task stays small."""
    planning: list[_Step] = [partial(_fused, _settle, _plan)] if this.buckets == 1 else [_settle, _plan]
    fetching: list[_Step] = (
        [partial(_fused, _fetch_queue, _send_back)] if this.has_one_plan else [_fetch_queue, _send_back]
    )
    steps: list[Callable[..., Any]] = [_spread, *planning, *fetching, _fill_in]
    return [partial(step, this) for step in steps]


def _fused(first: _Step, then: _Step, this: FetchRound, key: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    for block in first(this, key, tables):
        yield from then(this, block.key, {block.tag: block.table})


def _spread(this: FetchRound, task: Bundle | Sequence[str]) -> Iterator[Block]:
    """Takes records, or files of earlier outcomes."""
    if not isinstance(task, Bundle):
        return by_hash(pa.concat_tables(map(this.outcomes.read_settled, task)), "url", this.buckets, "settled")
    records = task.read(this.job.store, ["url", "failure", "final_url"])
    records = records.filter(pc.field("url").is_valid() if this.is_first else pc.field("failure") == DEFERRED)
    urls = records["url"].unique()
    # One group has a share of every host, so it can follow each URL from its start.
    if this.is_first or this.groups == 1:
        targets = pa.nulls(len(urls), pa.string())
    else:
        targets = look_up(urls, records, "url")["final_url"]
    wanted = pa.table({"url": urls, "target": targets, "split": pa.repeat(task.records, len(urls))})
    return by_hash(wanted, "url", this.buckets, "wanted")


def _settle(this: FetchRound, bucket: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    """Answers the URLs that an earlier job settled, and sends the others to a plan of their host's group."""
    if "wanted" not in tables:
        return
    wanted, settled = tables["wanted"], best_first(tables.get("settled", OUTCOMES.empty_table()))
    is_settled = pc.is_in(wanted["url"], settled["url"].combine_chunks())
    if answered := wanted.filter(is_settled):
        yield this.set_aside(f"settled-{bucket}", "answers", _answers(answered, settled))
        advance(len(answered))
    if not (waiting := wanted.filter(pc.invert(is_settled))):
        return
    hosts = hosts_of(pc.coalesce(waiting["target"], waiting["url"]), with_port=True).fill_null("")
    distinct = hosts.combine_chunks().dictionary_encode()
    groups = pa.array([str(plan.group_of(host, this.groups)) for host in distinct.dictionary.to_pylist()])
    for group, _, rows in by_value(with_columns(waiting, host=hosts, group=groups.take(distinct.indices)), "group", ""):
        name = "all" if this.has_one_plan else plan.plan_of(int(bucket), this.buckets, len(rows))
        yield Block(f"{group}-{name}", "waiting", rows.drop_columns("group"))


def _plan(this: FetchRound, key: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    if "answers" in tables:
        yield Block(key, "answers", tables["answers"])
        return
    waiting, per_host, group = tables["waiting"], this.job.settings.fetch.per_host, key.partition("-")[0]
    urls = plan.in_fetch_order(waiting.group_by(["url", "host"], use_threads=False).aggregate([]))["url"]
    chunks = plan.chunk_numbers(len(urls))
    # All plans of a group must agree on its queues, or their shares would add up to more than the limit.
    queues = min(per_host, this.workers, int(chunks[-1]) + 1 if this.has_one_plan else per_host)
    places = pc.index_in(waiting["url"], urls.combine_chunks()).to_numpy()
    waiting = waiting.drop_columns("host").append_column("place", [places]).append_column("chunk", [chunks[places]])
    for queue in np.unique(chunks % queues).tolist():
        rows = waiting.filter(chunks[places] % queues == queue).sort_by(
            [("place", "ascending"), ("split", "ascending")]
        )
        yield this.set_aside(f"{group}-{queue}-{plan.share_of(per_host, queue, queues)}", "plans", rows)


def _fetch_queue(this: FetchRound, key: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    if "answers" in tables:
        yield Block(key, "answers", tables["answers"])
        return
    from pairloom.curation.fetching.client import Client

    group, _, share = map(int, key.split("-"))
    for number, path in enumerate(sorted(tables["plans"]["path"].unique().to_pylist())):
        waiting = this.job.store.read_table(path)
        chunks = [waiting["url"][rows.start : rows.stop].unique().to_pylist() for rows in runs(waiting["chunk"])]
        resumed = waiting.filter(pc.field("target").is_valid())
        targets = dict(zip(resumed["url"].to_pylist(), resumed["target"].to_pylist(), strict=True))
        client = Client(
            this.job.settings.fetch,
            share,
            this.blocklists.blocks_host,
            has_share=lambda host: plan.group_of(host, this.groups) == group,
        )
        fetched = this.outcomes.fetch(chunks, client, attempt=this.scratch, advance=advance, targets=targets)
        yield this.set_aside(f"{key}-{number}", "answers", _answers(waiting, pa.concat_tables(fetched)))


def _send_back(this: FetchRound, _: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    return by_value(this.job.store.read_table(tables["answers"]["path"][0].as_py()), "split", "answers")


def _answers(wanted: pa.Table, outcomes: pa.Table) -> pa.Table:
    return look_up(wanted["url"], outcomes.select(["url", *_FILLED]), "url").append_column("split", wanted["split"])


def _fill_in(this: FetchRound, split: str, tables: dict[str, pa.Table]) -> tuple[Any, ...]:
    job = this.job
    records, answers = job.store.read_table(split), tables["answers"]
    found = look_up(records["url"], answers, "url")
    is_answered = pc.is_valid(found["url"])
    filled = with_columns(records, **{name: pc.if_else(is_answered, found[name], records[name]) for name in _FILLED})
    reasons = Counter(answers["failure"].drop_null().to_pylist())
    # Targets may hold secrets, so records that wait for another round last no longer than the job.
    path = job.store.put_table(this.scratch, filled).path if reasons[DEFERRED] else job.stage_table("records", filled)
    temporary = {reason: count for reason, count in reasons.items() if reason in TEMPORARY}
    return split, path, len(answers), temporary, reasons[DEFERRED]
