"""From the names in a request to every image, file and URL that it covers. Changes nothing in the dataset."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.errors import PairloomError
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import Manifest
from pairloom.curation.fetching.urls import hosts_of
from pairloom.curation.report.explain import NAMING_COLUMNS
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


def named_by(
    engine: Engine, spellings: Mapping[str, Sequence[str]], manifests: Sequence[Manifest], staged: Sequence[str]
) -> dict[str, Removal]:
    """What each name stands for, in the newest version that knows it, or else in staging."""
    generations = [[part.ledger.path for part in manifest.parts] for manifest in reversed(manifests)] + [list(staged)]
    found: dict[str, Removal] = {}
    searched: dict[str, dict[str, Any]] = {}
    for tables in generations:
        if not (open_names := {name: at for name, at in spellings.items() if name not in found}):
            break
        new = [table for table in tables if table not in searched]
        results = engine.run(
            "Looking up", new, partial(_look_up, engine.store, open_names), total=len(new), unit="tables"
        )
        searched.update(zip(new, results, strict=True))
        for name in open_names:
            if removals := [Removal(**searched[table][name]) for table in tables if name in searched[table]]:
                found[name] = _unambiguous(name, Removal.union(removals))
    return found


def _unambiguous(name: str, removal: Removal) -> Removal:
    if name in removal.keys or name in removal.files or name in removal.urls or len(removal.files) <= 1:
        return removal
    raise PairloomError(
        f"{name} stands for {len(removal.files)} images, so nothing was removed; `pairloom explain` shows their keys"
    )


def _look_up(store: Store, spellings: Mapping[str, Sequence[str]], path: str) -> dict[str, Any]:
    table = store.read_table(path, NAMING_COLUMNS)

    def answering(rows: pa.Table, names: Sequence[str]) -> pa.Table:
        found = False
        for column in rows.columns:
            found = pc.or_(found, pc.is_in(column, pa.array(names, pa.string())))
        return rows.filter(found)

    table = answering(table, [spelling for names in spellings.values() for spelling in names])
    advance(1)
    return {name: removal_of(rows).model_dump() for name, at in spellings.items() if (rows := answering(table, at))}


def removal_of(rows: pa.Table) -> Removal:
    """The images, files and URLs of these rows."""
    # A path or a member's name may later stand for another picture.
    on_web = rows.filter(pc.is_valid(hosts_of(rows["origin"]))) if "origin" in rows.column_names else rows
    return Removal(
        keys=_distinct(rows, "key", "sample"), files=_distinct(rows, "sha256"), urls=_distinct(on_web, "origin")
    )


def widened(engine: Engine, removal: Removal, tables: Sequence[str]) -> tuple[Removal, dict[str, Covered]]:
    """Adds what any version took for the same picture, and any other address of it, until nothing more turns up."""
    while True:
        results = engine.run(
            "Searching", tables, partial(_search, engine.store, removal), total=len(tables), unit="tables"
        )
        wider = Removal.union([removal, *(Removal(**found) for found, _ in results)])
        if wider.model_dump() == removal.model_dump():
            return removal, {table: Covered(*covered) for table, (_, covered) in zip(tables, results, strict=True)}
        removal = wider


def _search(store: Store, removal: Removal, path: str) -> tuple[dict[str, Any], Covered]:
    table = store.read_table(path, _COLUMNS)
    rows = table.filter(removal.covers(table))
    remaining = rows.filter(pc.invert(is_erased(rows)))
    advance(1)
    return removal_of(rows).model_dump(), Covered(
        len(remaining), _distinct(remaining, "sample"), _distinct(remaining, "origin")
    )


def _distinct(rows: pa.Table, *columns: str) -> tuple[str, ...]:
    return tuple({value for name in columns if name in rows.column_names for value in rows[name].to_pylist()} - {None})
