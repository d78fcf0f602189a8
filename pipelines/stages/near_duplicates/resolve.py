"""Follows links to their end, so that each group meets on one worker, and chooses the survivors."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.blobs import digest
from pairloom.curation.core.tables import look_up, runs, with_columns
from pairloom.curation.dedup.entries import judge_of
from pairloom.curation.dedup.groups import resolve
from pairloom.curation.dedup.matches import links_in, match_of, matches_table
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.planned import PlannedStage
from pairloom.pipelines.engine.stage import Memo, Stage
from pairloom.pipelines.engine.steps import Block, advance, by_hash, by_value
from pairloom.pipelines.stages.context import JobContext
from pairloom.pipelines.stages.near_duplicates.findings import Findings
from pairloom.pipelines.stages.segments import Segment

# Each jump doubles the way covered. A line of more than 64 links is cut into several groups.
JUMPS = 6
LINKS_PER_BUCKET = 100_000
_LINKS_PER_TASK = 500


def resolving(engine: Engine, job: JobContext, images: int) -> PlannedStage[Findings]:
    memo = engine.memo()
    spread = partial(_spread, memo)
    # Links that fit one bucket need no shuffle between jumps.
    rounds = [partial(_jump, spread, 1)] * (JUMPS - 1) if images > LINKS_PER_BUCKET else []
    steps: list[Callable[..., Any]] = [
        partial(_read_links, job, spread),
        *rounds,
        partial(_jump, partial(_gather, memo), JUMPS - len(rounds)),
        partial(_resolve_bucket, job),
        partial(_store_matches, job),
    ]
    stage = Stage("Choosing survivors", steps, total=images, unit="images")
    return PlannedStage(stage, partial(_with_links, memo, engine.workers, bool(rounds)), _record)


def _with_links(memo: Memo, workers: int, has_rounds: bool, found: Findings) -> list[Segment]:
    links = [segment for segment in map(Segment._make, found.links) if segment.rows]
    if total := sum(segment.rows for segment in links):
        buckets = math.ceil(total / LINKS_PER_BUCKET) if has_rounds else 1
        memo.write({"buckets": buckets, "groups": max(workers * 2, math.ceil(total / _LINKS_PER_TASK))})
    return links


def _record(found: Findings, results: list[Any]) -> None:
    found.found = dict(results)


def _read_links(job: JobContext, then: partial[Iterator[Block]], segment: Segment) -> Iterator[Block]:
    return then(job.store.read_table(segment.table))


def _spread(memo: Memo, links: pa.Table) -> Iterator[Block]:
    buckets = memo.read()["buckets"]
    yield from by_hash(links, "root", buckets, "links")
    yield from by_hash(links.select(["key", "root"]), "key", buckets, "onward")


def _gather(memo: Memo, links: pa.Table) -> Iterator[Block]:
    return by_hash(links, "root", memo.read()["groups"], "links")


def _jump(then: partial[Iterator[Block]], times: int, _: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    if links := tables.get("links"):
        onward = tables.get("onward", links.slice(0, 0))
        for _time in range(times):
            roots = look_up(links["root"], onward, "key")["root"]
            onward = links = with_columns(links, root=pc.coalesce(roots, links["root"]))
        yield from then(links)


def _resolve_bucket(job: JobContext, _: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    table = tables["links"].sort_by([("root", "ascending"), ("key", "ascending")])

    def matches() -> pa.Table:
        rows, links = [], links_in(table)
        for group in runs(table["root"]):
            its_links, root = links[group.start : group.stop], table["root"][group.start].as_py()
            # Where a long line was cut, no link leads straight to the root, which is then in another group.
            images = {link.image for link in its_links} | {link.other for link in its_links if link.other.key == root}
            resolved = resolve(judge_of(job.store, job.settings.dedup), images, its_links, advance)
            rows += [match_of(link) for link in resolved]
        return matches_table(rows)

    path = job.table_once("groups", [job.settings.dedup, digest(table.to_pylist())], matches)
    return by_value(job.store.read_table(path), "home", "matches")


def _store_matches(job: JobContext, segment: str, tables: dict[str, pa.Table]) -> tuple[str, str]:
    return segment, job.stage_table("matches", matches_table(tables["matches"].to_pylist()))
