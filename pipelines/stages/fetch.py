"""Fetches the images that staged records name by URL.

    records, earlier outcomes ─by host─▶ plan ─by queue─▶ fetch ─by split─▶ records with image facts

All URLs of a host meet in one plan, which drops those already settled and deals the rest to queues. Each queue has a
share of `fetch.per_host`. Images go straight into packs; only URLs and outcomes are shuffled.

A redirect may lead to a host of another plan. So when there are several, a URL that leaves its host is put off until a
second round, which has one plan.
"""

import math
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.tables import look_up, runs, with_columns
from pairloom.curation.dataset import packs
from pairloom.curation.dataset.leases import epoch
from pairloom.curation.dataset.manifest import StagedSplit, newest_manifest
from pairloom.curation.dataset.schemas import IMAGE_FACTS
from pairloom.curation.fetching.failures import DEFERRED, TEMPORARY, check_failure_share, refusal_rules
from pairloom.curation.fetching.outcomes import OUTCOMES, Outcomes, best_first
from pairloom.curation.fetching.plan import chunk_numbers, in_fetch_order, share_of
from pairloom.curation.fetching.settings import FetchSettings
from pairloom.curation.fetching.urls import hosts_of
from pairloom.curation.filters.blocklists import Blocklists
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import Block, advance, by_hash, by_value
from pairloom.pipelines.stages.context import JobContext

# A queue ends by waiting for its slowest URL, so queues are long.
_URLS_PER_PLAN = 250_000
_FILES_PER_TASK = 32
_FILLED = ["final_url", *IMAGE_FACTS.names]


class Tables(NamedTuple):
    """Either one table of records, or several of earlier outcomes."""

    records: str | None
    outcomes: Sequence[str] = ()
    only_deferred: bool = False


def fetch(engine: Engine, job: JobContext, splits: Sequence[StagedSplit], blocklists: Blocklists) -> list[StagedSplit]:
    """The same splits, with the facts of their URL rows filled in."""
    wanted = {split.records: split.urls for split in splits if split.urls}
    if not wanted:
        return list(splits)
    settings = job.settings

    def inputs() -> list[Any]:
        rules = refusal_rules(settings.fetch), sorted(blocklists.hosts)
        return [list(wanted), settings.image, rules, job.store.names(packs.FOLDER), epoch(job.store).hex()]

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
    settings, total = job.settings.fetch, sum(wanted.values())
    outcomes = Outcomes(job.store, settings, job.settings.image)
    files = outcomes.files()
    tasks = [Tables(records) for records in wanted]
    tasks += [Tables(None, files[start : start + _FILES_PER_TASK]) for start in range(0, len(files), _FILES_PER_TASK)]
    plans = max(math.ceil(total / _URLS_PER_PLAN), math.ceil(engine.workers / settings.per_host))

    def run_round(title: str, tasks: list[Tables], plans: int, total: int) -> list[dict[str, Any]]:
        steps = (
            partial(_spread, job, outcomes, plans),
            partial(_plan, settings.per_host, engine.workers),
            partial(_fetch_queue, outcomes, settings, blocklists, plans > 1, uuid.uuid4().hex),
            partial(_fill_in, job),
        )
        return engine.run(title, tasks, *steps, total=total, unit="URLs")

    results = {result["records"]: result for result in run_round("Fetching", tasks, plans, total)}
    deferred = {records: result["deferred"] for records, result in results.items() if result["deferred"]}
    tasks = [Tables(records, only_deferred=True) for records in deferred]
    for later in run_round("Following redirects", tasks, 1, sum(deferred.values())):
        first = results[later["split"]]
        first.update(records=later["records"], temporary=Counter(first["passing"]) + Counter(later["passing"]))
    return list(results.values())


def _published_records(job: JobContext) -> set[str]:
    manifest = newest_manifest(job.store)
    sources = [*manifest.sources, *manifest.excluded] if manifest else []
    return {split.records for source in sources for split in source.splits}


def _spread(job: JobContext, outcomes: Outcomes, plans: int, task: Tables) -> Iterator[Block]:
    if task.records:
        records = job.store.read_table(task.records, ["url", "failure"])
        records = records.filter(pc.field("failure") == DEFERRED) if task.only_deferred else records
        urls = records["url"].drop_null().unique()
        table = pa.table({"url": urls, "split": pa.repeat(task.records, len(urls))})
    else:
        table = pa.concat_tables(map(outcomes.read_settled, task.outcomes))
    tag = "wanted" if task.records else "settled"
    hosts = hosts_of(table["url"], with_port=True).fill_null("")
    return by_hash(with_columns(table, host=hosts), "host", plans, tag)


def _plan(per_host: int, workers: int, key: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    if "wanted" not in tables:
        return
    wanted, settled = tables["wanted"], best_first(tables.get("settled", OUTCOMES.empty_table()))
    is_settled = pc.is_in(wanted["url"], settled["url"].combine_chunks())
    if answered := wanted.filter(is_settled):
        yield Block(f"{key}-settled", "answers", _answers(answered, settled))
        advance(len(answered))
    if not (waiting := wanted.filter(pc.invert(is_settled))):
        return
    urls = in_fetch_order(waiting.group_by(["url", "host"], use_threads=False).aggregate([]))["url"]
    chunks = chunk_numbers(len(urls))
    queues = min(per_host, workers, int(chunks[-1]) + 1)
    places = pc.index_in(waiting["url"], urls.combine_chunks()).to_numpy()
    waiting = waiting.drop_columns("host").append_column("place", [places]).append_column("chunk", [chunks[places]])
    for queue in range(queues):
        rows = waiting.filter(chunks[places] % queues == queue)
        share = np.full(len(rows), share_of(per_host, queue, queues))
        yield Block(f"{key}-{queue}", "waiting", rows.append_column("share", [share]))


def _fetch_queue(
    outcomes: Outcomes,
    settings: FetchSettings,
    blocklists: Blocklists,
    stays_on_host: bool,
    attempt: str,
    _: str,
    tables: dict[str, pa.Table],
) -> Iterator[Block]:
    answers = tables.get("answers")
    if answers is None:
        from pairloom.curation.fetching.client import Client

        waiting = tables["waiting"].sort_by("place")
        chunks = [waiting["url"][rows.start : rows.stop].unique().to_pylist() for rows in runs(waiting["chunk"])]
        client = Client(settings, waiting["share"][0].as_py(), blocklists.blocks_host, stays_on_host=stays_on_host)
        fetched = outcomes.fetch(chunks, client, attempt=attempt, advance=advance)
        answers = _answers(waiting, pa.concat_tables(fetched))
    return by_value(answers, "split", "answers")


def _answers(wanted: pa.Table, outcomes: pa.Table) -> pa.Table:
    return look_up(wanted["url"], outcomes.select(["url", *_FILLED]), "url").append_column("split", wanted["split"])


def _fill_in(job: JobContext, split: str, tables: dict[str, pa.Table]) -> dict[str, Any]:
    records, answers = job.store.read_table(split), tables["answers"]
    found = look_up(records["url"], answers, "url")
    is_answered = pc.is_valid(found["url"])
    filled = with_columns(records, **{name: pc.if_else(is_answered, found[name], records[name]) for name in _FILLED})
    reasons = Counter(answers["failure"].drop_null().to_pylist())
    return {
        "split": split,
        "records": job.stage_table("records", filled),
        "urls": len(answers),
        "passing": {reason: count for reason, count in reasons.items() if reason in TEMPORARY},
        "deferred": reasons[DEFERRED],
    }
