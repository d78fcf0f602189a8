"""Searches every stored image for copies of those to be removed, whether or not it was ever compared or published."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.dataset.manifest import Manifest
from pairloom.curation.dataset.packs import pack_path, read_jpegs
from pairloom.curation.dedup.entries import CODES, codes_of, with_keys, without_keys
from pairloom.curation.dedup.exact import distinct_images
from pairloom.curation.dedup.picture import Picture
from pairloom.curation.dedup.verification import compare
from pairloom.curation.storage import Store
from pairloom.curation.tables import with_columns
from pairloom.curation.takedown.fingerprints import Fingerprint, Lookout, describable
from pairloom.curation.takedown.orders import Order, Takedowns
from pairloom.pipelines.dedup.describing import stored_codes
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import Block, advance, by_hash, by_value

_ADDRESS = ["pack", "offset", "length"]
_COLUMNS = ["key", "width", "height", *_ADDRESS, "position"]
# Views make an order eight times as large, and every later job holds all orders in memory.
_MAX_WITH_VIEWS = 1000


class Copies(NamedTuple):
    order: Order
    """The copies, with the wanted images' fingerprints: the ones that every stored image has been checked against."""
    similar: list[str]
    """Images that look alike, but whose pixels leave a doubt or show another picture."""


def find_copies(
    engine: Engine, keys: Sequence[str], examples: Mapping[str, bytes], manifests: Sequence[Manifest], staged: list[str]
) -> Copies:
    """`examples` are stored JPEGs by key, which need not be in the dataset."""
    store, takedowns = engine.store, Takedowns.read(engine.store)
    if not (wanted_keys := sorted({*keys, *examples} - set(takedowns.order.keys))):
        return Copies(Order(), [])
    published = sorted({part.samples.path for manifest in manifests for part in manifest.parts if part.samples})
    pairs = sum(part.pair_count for part in manifests[-1].parts)
    steps = (
        partial(_spread, takedowns, engine.buckets(pairs)),
        _one_of_each,
        partial(_store_home, store, engine.scratch, wanted_keys),
    )
    tables = [*staged, *published]
    homes = engine.run("Listing images", tables, *steps, total=len(tables), unit="tables")
    wanted = {key: _described(jpeg, wanted_keys) for key, jpeg in examples.items()}
    wanted |= {key: known for home in homes for key, known in home["wanted"].items()}
    if not wanted:
        return Copies(Order(), [])
    store.write_json(listed := f"{engine.scratch}/wanted.json", wanted)
    codes = stored_codes(manifests[-1])
    tasks = [(home["table"], codes.get(home["name"])) for home in homes]
    step, total = partial(_search_home, store, listed, examples), sum(home["images"] for home in homes)
    results = engine.run("Finding copies", tasks, step, total=total, unit="images")
    own = Order(fingerprints={key: known["fingerprint"] for key, known in wanted.items()})
    order = Order.union([own, *(Order(**found) for found, _ in results)])
    return Copies(order, sorted(key for _, similar in results for key in similar))


def _spread(takedowns: Takedowns, buckets: int, path: str) -> Iterator[Block]:
    store, table = takedowns.store, takedowns.store.read_table(path)
    if "shard" in table.column_names:
        yield from by_hash(table.select(["sample", "home"]), "sample", buckets, "published")
        # Staging may be gone, so a shard is the second choice for an image's pixels.
        table = with_columns(table, key=table["sample"], pack=table["shard"], blank=pa.repeat(False, len(table)))
    else:
        table = table.filter(pc.is_null(table["failure"]))
    # What an unfinished takedown covers may be zeros already.
    table = describable(without_keys(table, pa.chunked_array([takedowns.order.keys], pa.string())))
    present = [pack for pack in table["pack"].unique().to_pylist() if store.exists(pack_path(pack))]
    table = table.filter(pc.is_in(table["pack"], pa.array(present, pa.string())))
    table = with_columns(table, position=pa.repeat(int("shard" in table.column_names), len(table)))
    yield from by_hash(table.select(_COLUMNS), "key", buckets, "copies")
    advance(1)


def _one_of_each(_: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    if "copies" in tables:
        yield from by_value(distinct_images(tables["copies"], tables.get("published")), "home", "images")


def _store_home(store: Store, scratch: str, keys: list[str], home: str, tables: dict[str, pa.Table]) -> dict[str, Any]:
    is_wanted = pc.is_in(tables["images"]["key"], pa.array(keys, pa.string()))
    own, others = tables["images"].filter(is_wanted), tables["images"].filter(pc.invert(is_wanted))
    wanted = {
        image["key"]: image | _described(jpeg, keys)
        for image, jpeg in zip(own.select(["key", *_ADDRESS]).to_pylist(), read_jpegs(store, own), strict=True)
    }
    return {"name": home, "table": store.put_table(scratch, others).path, "images": len(others), "wanted": wanted}


def _described(jpeg: bytes, wanted_keys: Sequence[str]) -> dict[str, Any]:
    return {"fingerprint": Fingerprint.of(Picture(jpeg), with_views=len(wanted_keys) <= _MAX_WITH_VIEWS).model_dump()}


@lru_cache(1)
def _wanted(store: Store, listed: str) -> tuple[Lookout, dict[str, Any]]:
    wanted = store.read_json(listed)
    return Lookout({key: Fingerprint(**known["fingerprint"]) for key, known in wanted.items()}), wanted


def _search_home(
    store: Store, listed: str, examples: Mapping[str, bytes], task: tuple[str, str | None]
) -> tuple[dict[str, Any], list[str]]:
    (lookout, wanted), images = _wanted(store, listed), store.read_table(task[0])
    known = store.read_table(task[1]) if task[1] and store.exists(task[1]) else CODES.empty_table()
    advance(len(with_keys(images, known["key"])))
    codes = pa.concat_tables([known, codes_of(store, without_keys(images, known["key"]), advance)])

    def picture_at(address: Mapping[str, Any]) -> Picture:
        return Picture(*read_jpegs(store, pa.Table.from_pylist([address])))

    copies, spared, similar = [], [], []
    for image, keys in lookout.suspects(images, codes).items():
        picture = picture_at(image._asdict())
        others = (Picture(examples[key]) if key in examples else picture_at(wanted[key]) for key in keys)
        verdicts = {compare(picture, other).verdict for other in others}
        if "same" in verdicts:
            copies.append(image.key)
            continue
        if resembles := lookout.recognises(picture, keys):
            spared.append(image.key)
        if resembles or "doubtful" in verdicts:
            similar.append(image.key)
    return Order(keys=tuple(copies), spared=tuple(spared)).model_dump(), similar
