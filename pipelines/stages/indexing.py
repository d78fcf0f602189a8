"""Asks and extends a hash index. Each task gets one range of hashes, so it reads one range of each run."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from pairloom.curation.core.store import Store
from pairloom.curation.dataset import hash_index
from pairloom.curation.dataset.hash_index import HashRun, first_bits, hashes_of
from pairloom.pipelines.engine.chain import Chain, Later
from pairloom.pipelines.engine.routing import ROWS_PER_BUCKET
from pairloom.pipelines.engine.stage import Stage
from pairloom.pipelines.engine.steps import Block, advance, by_hash, by_value

# The URLs or keys of one task.
type Asker = Callable[[Any], pa.ChunkedArray]
# For one task, a table with a `text` and a `name` for each entry.
type Lister = Callable[[Any], pa.Table]

_ADDED = pa.schema({"hash": pa.uint64(), "name": pa.string()})


def look_up_names(
    chain: Chain, title: str, runs: Sequence[HashRun], tasks: Later[Iterable[Any]], ask: Asker, total: int
) -> Later[list[str]]:
    """The names under which the index has anything that the tasks ask for."""
    if not (runs and total):
        return list
    store, bits = chain.engine.store, (total // ROWS_PER_BUCKET).bit_length()
    steps: list[Callable[..., Any]] = [partial(_ask, ask, bits), partial(_names, store, runs)]
    if bits:
        # Every range may find every name.
        steps[1:] = partial(_spread_names, store, runs, 1 << bits), _distinct
    found = chain.add(tasks, Stage(title, steps, total=total, unit="rows"))
    return lambda: sorted(name for names in found() for name in names)


def extend_index(
    chain: Chain, title: str, runs: Sequence[HashRun], tasks: Later[Iterable[Any]], entries: Lister, total: int
) -> Later[list[HashRun]]:
    """`total` is about how many entries the tasks have."""
    if not total:
        return partial(list, runs)
    kept, merged, run = hash_index.planned_run(runs, total)
    steps = partial(_spread_entries, entries, run.file_bits), partial(_write, chain.engine.store, run, merged)
    # The task None has every file written, even one that gets no new entry.
    files = chain.add(lambda: [None, *tasks()], Stage(title, steps, total=total, unit="rows"))
    return lambda: [*kept, HashRun(entries=run.entries, files=dict(files()))]


def _by_range(table: pa.Table, bits: int, tag: str) -> Iterator[Block]:
    ranges = pa.array(first_bits(table["hash"].to_numpy(), bits)).cast(pa.string())
    for block in by_value(table.append_column("range", ranges), "range", tag):
        yield block._replace(table=block.table.drop_columns("range"))
    advance(len(table))


def _ask(ask: Asker, bits: int, task: Any) -> Iterator[Block]:
    return _by_range(pa.table({"hash": np.unique(hashes_of(ask(task)))}), bits, "asked")


def _names(store: Store, runs: Sequence[HashRun], _: str, tables: dict[str, pa.Table]) -> list[str]:
    return hash_index.names_of(store, runs, tables["asked"]["hash"].to_numpy())


def _spread_names(
    store: Store, runs: Sequence[HashRun], buckets: int, key: str, tables: dict[str, pa.Table]
) -> Iterator[Block]:
    names = pa.array(_names(store, runs, key, tables), pa.string())
    return by_hash(pa.table({"name": names}), "name", buckets, "names")


def _distinct(_: str, tables: dict[str, pa.Table]) -> list[str]:
    return tables["names"]["name"].unique().to_pylist()


def _spread_entries(entries: Lister, bits: int, task: Any) -> Iterator[Block]:
    if task is None:
        return (Block(str(number), "added", _ADDED.empty_table()) for number in range(1 << bits))
    table = entries(task)
    return _by_range(pa.table([hashes_of(table["text"]), table["name"]], _ADDED), bits, "added")


def _write(
    store: Store, run: HashRun, merged: Sequence[HashRun], key: str, tables: dict[str, pa.Table]
) -> tuple[int, str]:
    return int(key), hash_index.write_file(store, run, int(key), merged, tables["added"])
