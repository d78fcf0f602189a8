"""From the names in a request to every image, file and URL that it covers. Changes nothing in the dataset."""

from collections import ChainMap
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import Manifest
from pairloom.curation.dataset.name_index import NameIndex
from pairloom.curation.fetching.urls import hosts_of
from pairloom.curation.report.name_hashes import hashes_for, hashes_of
from pairloom.curation.report.names import NAMING_COLUMNS, Answer, Spellings, answers, first_few, images_in, is_url
from pairloom.curation.takedown.erasing import is_erased
from pairloom.curation.takedown.removals import Removal
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import advance

_COLUMNS = [*NAMING_COLUMNS, "reason", "failure"]


class Covered(NamedTuple):
    """What a removal covers in one table, and has not been erased."""

    pairs: int
    samples: Sequence[str]
    origins: Sequence[str]


class Named(NamedTuple):
    """What one name stands for."""

    removal: Removal
    images: dict[str, str]
    """Each distinct image with its origin."""
    is_stored: bool
    """Whether any of its rows has an image that is not yet erased."""
    by_ending: bool


def named_by(
    engine: Engine, names: Spellings, manifests: Sequence[Manifest], staged: Sequence[str]
) -> dict[str, Named]:
    """What each name stands for, in the newest version that knows it, or else in staging."""
    generations = [[part.ledger.path for part in manifest.parts] for manifest in reversed(manifests)] + [list(staged)]
    index = NameIndex(engine.store)
    found: dict[str, Named] = {}
    searched: set[str] = set()
    for tables in generations:
        # A table that a later version shares has none of the names that are still open.
        new = [table for table in tables if table not in searched]
        searched.update(new)
        for by_ending in (False, True):
            if wanted := {
                name: at for name, at in names.items() if not (name in found or (by_ending and is_url(name)))
            }:
                step = partial(_look_up, engine.store, wanted, by_ending)
                likely = index.narrowed(new, hashes_for(wanted, by_ending=by_ending))
                results = engine.run("Looking up", likely, step, total=len(likely), unit="tables")
                for name in {name for result in results for name in result}:
                    removals, images, stored = zip(*(at[name] for at in results if name in at), strict=True)
                    removal = Removal.union(Removal(**at) for at in removals)
                    found[name] = Named(removal, dict(ChainMap(*images)), any(stored), by_ending)
    return found


def _look_up(store: Store, names: Spellings, by_ending: bool, path: str) -> dict[str, Any]:
    found = answers(store.read_table(path, _COLUMNS), names, by_ending=by_ending)
    advance(1)
    return {
        name: (removal_of(rows).model_dump(), images_in(rows), bool(_distinct(_not_erased(rows), "key")))
        for name, (rows, _) in found.items()
        if rows
    }


def near_misses(engine: Engine, names: Spellings, removal: Removal, tables: Sequence[str]) -> dict[str, list[str]]:
    """For each name that has any, some of the addresses that nearly fit it and that the removal would leave."""
    step = partial(_near_misses, engine.store, names, removal)
    hashes = np.concatenate([hashes_for(names, by_ending=by_ending) for by_ending in (False, True)])
    tables = NameIndex(engine.store).narrowed(tables, hashes)
    results = engine.run("Looking for near misses", tables, step, total=len(tables), unit="tables") if names else []
    found = {name: {address for result in results for address in result.get(name, ())} for name in names}
    return {name: first_few(addresses) for name, addresses in found.items() if addresses}


def _near_misses(store: Store, names: Spellings, removal: Removal, path: str) -> dict[str, list[str]]:
    table = _not_erased(store.read_table(path, _COLUMNS))
    table, found = table.filter(pc.invert(removal.covers(table))), dict[str, Answer]()
    for by_ending in (False, True):
        found |= answers(
            table, {name: at for name, at in names.items() if is_url(name) != by_ending}, by_ending=by_ending
        )
    advance(1)
    return {name: answer.near_misses for name, answer in found.items()}


def _not_erased(rows: pa.Table) -> pa.Table:
    return rows.filter(pc.invert(is_erased(rows)))


def removal_of(rows: pa.Table) -> Removal:
    """The images, files and URLs of these rows."""
    # A path or a member's name may later stand for another picture.
    on_web = rows.filter(pc.is_valid(hosts_of(rows["origin"]))) if "origin" in rows.column_names else rows
    return Removal(
        keys=_distinct(rows, "key", "sample"), files=_distinct(rows, "sha256"), urls=_distinct(on_web, "origin")
    )


def widened(engine: Engine, removal: Removal, tables: Sequence[str]) -> tuple[Removal, dict[str, Covered]]:
    """Adds what any version took for the same picture, and any other address of it, until nothing more turns up."""
    index, nothing = NameIndex(engine.store), dict.fromkeys(tables, Covered(0, (), ()))
    while True:
        # The index knows no hosts.
        hashes = hashes_of([*removal.keys, *removal.files], removal.urls)
        likely = tables if removal.hosts else index.narrowed(tables, hashes)
        step = partial(_search, engine.store, removal)
        results = engine.run("Searching", likely, step, total=len(likely), unit="tables")
        wider = Removal.union([removal, *(Removal(**found) for found, _ in results)])
        if wider.model_dump() == removal.model_dump():
            return removal, nothing | {
                table: Covered(*found) for table, (_, found) in zip(likely, results, strict=True)
            }
        removal = wider


def _search(store: Store, removal: Removal, path: str) -> tuple[dict[str, Any], Covered]:
    table = store.read_table(path, _COLUMNS)
    rows = table.filter(removal.covers(table))
    remaining = _not_erased(rows)
    advance(1)
    return removal_of(rows).model_dump(), Covered(
        len(remaining), _distinct(remaining, "sample"), _distinct(remaining, "origin")
    )


def _distinct(rows: pa.Table, *columns: str) -> tuple[str, ...]:
    return tuple({value for name in columns if name in rows.column_names for value in rows[name].to_pylist()} - {None})
