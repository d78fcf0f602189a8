"""Adds new ledgers to the index of names, at the end of the pipeline that writes them."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from pairloom.curation.core.errors import PairloomError, StoreUnavailable
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import Part
from pairloom.curation.dataset.name_index import ENTRY, Tier, TierLayout, add_tier, next_tier, read_tiers, write_bucket
from pairloom.curation.report.name_hashes import hashes_in
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.stage import Memo, Stage
from pairloom.pipelines.engine.steps import Block, advance, by_value

_UNREAD = "unread"


def chain_and_index(
    engine: Engine, tasks: Sequence[Any], *stages: Stage, others: Mapping[str, int]
) -> list[dict[str, Any]]:
    """`engine.chain` for stages whose results are a Part's fields, or None. Gives the former.

    `others` has the rows of more tables that should be in the index, by path.
    """
    # Read here, because the plan must be the same if a worker's death has it made again.
    tiers, written, layout = read_tiers(store := engine.store), engine.memo(), engine.memo()
    tier_for = partial(_tier_for, tiers, others, uuid.uuid4().hex)
    steps, plan = (partial(_spread, store), partial(_write, store, layout)), partial(_plan, tier_for, written, layout)
    results = engine.chain(tasks, *stages, Stage("Indexing names", steps, total=stages[-1].total, plan=plan))
    tier, taken = tier_for(parts := written.read())
    if tier:
        add_tier(store, tier, (path for unread in results for path in unread), taken)
    return parts


def searched_tables(parts: Sequence[Part], matches: Sequence[str]) -> dict[str, int]:
    """Few of a table's matches are doubtful, so it counts as one row."""
    return dict.fromkeys(matches, 1) | {part.ledger.path: part.pair_count for part in parts}


def _tier_for(
    tiers: Sequence[Tier], others: Mapping[str, int], name: str, parts: Sequence[dict[str, Any]]
) -> tuple[Tier | None, list[Tier]]:
    return next_tier(tiers, {**others, **{part["ledger"]["path"]: part["pair_count"] for part in parts}}, name)


def _plan(
    tier_for: Callable[[list[Any]], tuple[Tier | None, list[Tier]]], written: Memo, layout: Memo, results: list[Any]
) -> list[tuple[int, int, str, int]]:
    written.write(parts := list(filter(None, results)))
    if not (tier := tier_for(parts)[0]):
        return []
    layout.write(tier.layout)
    return [(tier.layout.buckets, number, *table) for number, table in enumerate(tier.tables)]


def _spread(store: Store, task: tuple[int, int, str, int]) -> Iterator[Block]:
    buckets, number, path, rows = task
    try:
        hashes = hashes_in(store, path)
    except StoreUnavailable:
        raise
    except (FileNotFoundError, PairloomError):
        # It is of a version that is gone, or whoever needs it will report the damage.
        yield Block(_UNREAD, "paths", pa.table({"path": [path]}))
        return
    entries = pa.table({"hash": hashes, "table": np.full(len(hashes), number, np.uint32)})
    for block in by_value(entries.append_column("bucket", pa.array(hashes % buckets)), "bucket", "entries"):
        yield block._replace(key=str(block.key), table=block.table.drop_columns("bucket"))
    advance(rows)


def _write(store: Store, layout: Memo, bucket: str, tables: dict[str, pa.Table]) -> list[str]:
    """Gives the tables that could not be read."""
    if bucket == _UNREAD:
        return tables["paths"]["path"].to_pylist()
    entries = np.rec.fromarrays([column.to_numpy() for column in tables["entries"].columns], dtype=ENTRY)
    write_bucket(store, TierLayout(*layout.read()), int(bucket), entries)
    return []
