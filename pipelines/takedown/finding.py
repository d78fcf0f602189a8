"""From the names in a request to every image, file and URL that it covers. Changes nothing in the dataset."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.dataset.explain import NAMING_COLUMNS
from pairloom.curation.dataset.manifest import Manifest
from pairloom.curation.errors import PairloomError
from pairloom.curation.fetching.urls import hosts_of
from pairloom.curation.storage import Store
from pairloom.curation.takedown.erasing import is_erased
from pairloom.curation.takedown.orders import Order
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import advance

_COLUMNS = [*NAMING_COLUMNS, "reason", "failure"]


class Covered(NamedTuple):
    """What an order covers in one table, and has not been erased."""

    pairs: int
    samples: Sequence[str]
    origins: Sequence[str]


def named_by(
    engine: Engine, spellings: Mapping[str, Sequence[str]], manifests: Sequence[Manifest], staged: Sequence[str]
) -> dict[str, Order]:
    """What each name stands for, in the newest version that knows it, or else in staging."""
    generations = [[part.ledger.path for part in manifest.parts] for manifest in reversed(manifests)] + [list(staged)]
    found: dict[str, Order] = {}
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
            if orders := [Order(**searched[table][name]) for table in tables if name in searched[table]]:
                found[name] = _unambiguous(name, Order.union(orders))
    return found


def _unambiguous(name: str, order: Order) -> Order:
    if name in order.keys or name in order.files or name in order.urls or len(order.files) <= 1:
        return order
    raise PairloomError(
        f"{name} stands for {len(order.files)} images, so nothing was removed; `pairloom explain` shows their keys"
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
    return {name: order_of(rows).model_dump() for name, at in spellings.items() if (rows := answering(table, at))}


def order_of(rows: pa.Table) -> Order:
    """The images, files and URLs of these rows."""
    # A path or a member's name may later stand for another picture.
    on_web = rows.filter(pc.is_valid(hosts_of(rows["origin"]))) if "origin" in rows.column_names else rows
    return Order(
        keys=_distinct(rows, "key", "sample"), files=_distinct(rows, "sha256"), urls=_distinct(on_web, "origin")
    )


def widened(engine: Engine, order: Order, tables: Sequence[str]) -> tuple[Order, dict[str, Covered]]:
    """Adds what any version took for the same picture, and any other address of it, until nothing more turns up."""
    while True:
        results = engine.run(
            "Searching", tables, partial(_search, engine.store, order), total=len(tables), unit="tables"
        )
        wider = Order.union([order, *(Order(**found) for found, _ in results)])
        if wider.model_dump() == order.model_dump():
            return order, {table: Covered(*covered) for table, (_, covered) in zip(tables, results, strict=True)}
        order = wider


def _search(store: Store, order: Order, path: str) -> tuple[dict[str, Any], Covered]:
    table = store.read_table(path, _COLUMNS)
    rows = table.filter(order.covers(table))
    remaining = rows.filter(pc.invert(is_erased(rows)))
    advance(1)
    return order_of(rows).model_dump(), Covered(
        len(remaining), _distinct(remaining, "sample"), _distinct(remaining, "origin")
    )


def _distinct(rows: pa.Table, *columns: str) -> tuple[str, ...]:
    return tuple({value for name in columns if name in rows.column_names for value in rows[name].to_pylist()} - {None})
