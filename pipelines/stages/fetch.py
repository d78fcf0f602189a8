"""Fetches the images that staged records name by URL.

    records, earlier outcomes ─by URL─▶ settle ─by host─▶ plan ─by queue─▶ fetch ─▶ send back ─by split─▶ fill in

Hosts are divided into groups, and each queue of a group has a share of `fetch.per_host`. A group with a large host has
many plans. They wait in the store, and a queue works through its parts of them one at a time, so no task holds more
than a bounded number of URLs. Images go straight into packs.

A URL that redirects to a host of another group is put off until a second round, which groups URLs by their targets.
What is left after that goes to a last round, in which all hosts are one group.
"""

import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.tables import look_up, runs, with_columns
from pairloom.curation.dataset import garbage
from pairloom.curation.dataset.leases import epoch
from pairloom.curation.dataset.manifest import StagedSplit, newest_manifest
from pairloom.curation.dataset.schemas import IMAGE_FACTS
from pairloom.curation.fetching import plan
from pairloom.curation.fetching.failures import DEFERRED, TEMPORARY, check_failure_share, refusal_rules
from pairloom.curation.fetching.outcomes import OUTCOMES, Outcomes, best_first
from pairloom.curation.fetching.urls import hosts_of
from pairloom.curation.filters.blocklists import Blocklists
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import Block, advance, by_hash, by_value
from pairloom.pipelines.stages.context import JobContext

_FILES_PER_TASK = 32
_ROUNDS = 3
_FILLED = ["final_url", *IMAGE_FACTS.names]


class Tables(NamedTuple):
    """Either one table of records, or several of earlier outcomes."""

    records: str | None
    outcomes: Sequence[str] = ()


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


def fetch(engine: Engine, job: JobContext, splits: Sequence[StagedSplit], blocklists: Blocklists) -> list[StagedSplit]:
    """The same splits, with the facts of their URL rows filled in."""
    wanted = {split.records: split.urls for split in splits if split.urls}
    if not wanted:
        return list(splits)
    settings = job.settings

    def inputs() -> list[Any]:
        rules = refusal_rules(settings.fetch), sorted(blocklists.hosts)
        return [list(wanted), settings.image, rules, garbage.stored_packs(job.store), epoch(job.store).hex()]

    def is_final(results: list[dict[str, Any]]) -> bool:
        return all(not result["passing"] and job.store.exists(result["records"]) for result in results)

    results = job.once("fetch", inputs(), partial(_run, engine, job, wanted, blocklists), is_final)
    # Fetching adds packs, so the next job will look these results up under another name.
    job.once("fetch", inputs(), lambda: results, results.__eq__)
    # Only new rows are judged: old successes must not hide an outage, nor old dead links stop a job.
    published = _published_records(job)
    new = [result for result in results if result["split"] not in published]
    temporary = sum((Counter(result["passing"]) for result in new), Counter[str]())
    check_failure_share(temporary, sum(result["urls"] for result in new), settings.fetch)
    filled = {result["split"]: result["records"] for result in results}
    return [split.model_copy(update={"records": filled.get(split.records, split.records)}) for split in splits]


def _run(engine: Engine, job: JobContext, wanted: dict[str, int], blocklists: Blocklists) -> list[dict[str, Any]]:
    outcomes = Outcomes(job.store, job.settings.fetch, job.settings.image)
    results: dict[str, dict[str, Any]] = {}
    # Each round's records are made from those of the round before.
    splits = {records: records for records in wanted}
    for number in range(_ROUNDS):
        if not wanted:
            break
        files, total = [] if number else outcomes.files(), sum(wanted.values())
        tasks = [Tables(records) for records in wanted]
        tasks += [Tables(None, files[at : at + _FILES_PER_TASK]) for at in range(0, len(files), _FILES_PER_TASK)]
        this = FetchRound(
            job=job,
            outcomes=outcomes,
            blocklists=blocklists,
            scratch=f"{engine.scratch}/{uuid.uuid4().hex}",
            is_first=not number,
            buckets=plan.bucket_count(total + len(files) * plan.MAX_CHUNK_URLS),
            groups=plan.group_count(total, job.settings.fetch.per_host) if number < _ROUNDS - 1 else 1,
            has_one_plan=total <= plan.MAX_PLAN_URLS,
            workers=engine.workers,
        )
        steps = _steps(this)
        found = engine.run("Following redirects" if number else "Fetching", tasks, *steps, total=total, unit="URLs")
        for result in found:
            first = results.setdefault(split := splits[result["split"]], result | {"passing": {}})
            first.update(records=result["records"], passing=Counter(first["passing"]) + Counter(result["passing"]))
            splits[result["records"]] = split
        wanted = {result["records"]: result["deferred"] for result in found if result["deferred"]}
    return list(results.values())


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


def _published_records(job: JobContext) -> set[str]:
    manifest = newest_manifest(job.store)
    sources = [*manifest.sources, *manifest.excluded] if manifest else []
    return {split.records for source in sources for split in source.splits}


def _spread(this: FetchRound, task: Tables) -> Iterator[Block]:
    if not task.records:
        return by_hash(pa.concat_tables(map(this.outcomes.read_settled, task.outcomes)), "url", this.buckets, "settled")
    records = this.job.store.read_table(task.records, ["url", "failure", "final_url"])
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


def _fill_in(this: FetchRound, split: str, tables: dict[str, pa.Table]) -> dict[str, Any]:
    job = this.job
    records, answers = job.store.read_table(split), tables["answers"]
    found = look_up(records["url"], answers, "url")
    is_answered = pc.is_valid(found["url"])
    filled = with_columns(records, **{name: pc.if_else(is_answered, found[name], records[name]) for name in _FILLED})
    reasons = Counter(answers["failure"].drop_null().to_pylist())
    # Targets may hold secrets, so records that wait for another round last no longer than the job.
    path = job.store.put_table(this.scratch, filled).path if reasons[DEFERRED] else job.stage_table("records", filled)
    return {
        "split": split,
        "records": path,
        "urls": len(answers),
        "passing": {reason: count for reason, count in reasons.items() if reason in TEMPORARY},
        "deferred": reasons[DEFERRED],
    }
