"""Erases what the removals cover from staged records, downloads, packs, caches and the duplicate index."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.blobs import parquet_bytes
from pairloom.curation.core.store import Store
from pairloom.curation.dataset import garbage
from pairloom.curation.dataset.forwarding import PLACES, forwarded, is_remainder, read_forwarding
from pairloom.curation.dataset.manifest import Manifest, Part
from pairloom.curation.dataset.packs import DOWNLOADS, pack_path
from pairloom.curation.dataset.retiring import Survivors, redirect
from pairloom.curation.takedown.erasing import blank_out, erased, is_erased, remove_rows
from pairloom.curation.takedown.removals import KEY_COLUMNS, Takedowns
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.stage import Memo
from pairloom.pipelines.engine.steps import Block, advance, by_value


def staged_tables(store: Store) -> list[str]:
    """Every table that says where in a pack an image is."""
    return sorted(garbage.own_files(store, garbage.RECORDS, DOWNLOADS))


def erase_images(engine: Engine, takedowns: Takedowns) -> list[str]:
    """Gives the packs that any table names. Tables come first, so that no row is left that leads to zeros."""
    tables, steps = staged_tables(engine.store), (partial(_erase_rows, takedowns), partial(_erase_pixels, engine.store))
    return engine.run("Erasing staged images", tables, *steps, total=len(tables), unit="tables")


def _erase_rows(takedowns: Takedowns, path: str) -> Iterator[Block]:
    table = takedowns.store.read_table(path)
    if pc.any(rows := pc.and_not(takedowns.removal.covers(table), is_erased(table))).as_py():
        table = erased(table, rows)
        takedowns.store.write(path, parquet_bytes(table))
    addresses = table.select(["pack", "offset", "length"]).append_column("erased", is_erased(table))
    yield from by_value(addresses.drop_null(), "pack", "addresses")
    advance(1)


def _erase_pixels(store: Store, pack: str, tables: dict[str, pa.Table]) -> str:
    images = tables["addresses"].group_by(["offset", "length"]).aggregate([("erased", "all")])
    if not (gone := images.filter(images["erased_all"])):
        return pack
    offsets, lengths = gone["offset"].to_numpy(), gone["length"].to_numpy()
    places = {pack_path(pack): list(zip(offsets.tolist(), lengths.tolist(), strict=True))}
    # A pack that was read again is whole and retired at once. Shards are not blanked out, but written again.
    if pieces := read_forwarding(store, pack, PLACES):
        files, starts = forwarded(pieces, offsets, lengths)
        for file, start, length in zip(files.to_pylist(), starts.tolist(), lengths.tolist(), strict=True):
            if file and is_remainder(file):
                places.setdefault(file, []).append((start, length))
    for file in filter(store.exists, places):
        blank_out(store, file, places[file])
    return pack


def redirect_packs(engine: Engine, takedowns: Takedowns, manifests: Sequence[Manifest]) -> dict[str, list[str]]:
    """Leads retired packs to the shards of these versions. Gives each one's remainders."""
    retired, survivors = garbage.retired_packs(engine.store), engine.memo()
    survivors.write(Survivors.of(manifests))
    step = partial(_redirect, takedowns, survivors)
    return dict(engine.run("Redirecting packs", retired, step, total=len(retired), unit="tables"))


def _redirect(takedowns: Takedowns, survivors: Memo, pack: str) -> tuple[str, list[str]]:
    redirected = redirect(takedowns.store, pack, Survivors(*survivors.read()), takedowns.removal.keys)
    advance(1)
    return pack, redirected.remainders


def erase_derived(engine: Engine, takedowns: Takedowns, newest: Manifest | None) -> None:
    """`newest` has been erased from already."""
    store, files_by_segment = engine.store, dict[str, list[str]]()
    for name in garbage.own_files(store, *garbage.CACHES):
        if segment := garbage.cached_segment(name):
            files_by_segment.setdefault(segment, []).append(name)
    parts = {segment: part for part in (newest.parts if newest else []) for segment in part.segments}
    tasks = [(files, parts.get(segment)) for segment, files in files_by_segment.items()]
    tasks += [([name], None) for name in garbage.own_files(store, "dedup", garbage.IMAGES)]
    engine.run("Erasing from caches", tasks, partial(_erase_files, takedowns), total=len(tasks), unit="tables")


def _erase_files(takedowns: Takedowns, task: tuple[Sequence[str], Part | None]) -> None:
    (files, part), store, removal = task, takedowns.store, takedowns.removal
    of_texts = [name for name in files if "/text/" in name]
    of_images = (name for name in files if name not in of_texts)
    if touched := [name for name in of_images if pc.any(removal.covers(store.read_table(name, KEY_COLUMNS))).as_py()]:
        # A cached text does not say whose it is, so only those stay that another pair still has. They go first,
        # because after a crash only the image's own rows tell that this segment is not done.
        texts = store.read_table(part.ledger.path, ["text"])["text"].drop_null().to_pylist() if part else []
        in_use = pa.array(map(str.lower, texts), pa.string())
        for name in of_texts:
            table = store.read_table(name)
            remove_rows(store, name, table, pc.invert(pc.is_in(table["name"], in_use)))
        for name in touched:
            table = store.read_table(name)
            remove_rows(store, name, table, removal.covers(table))
    advance(1)
