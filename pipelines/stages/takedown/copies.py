"""Searches every stored image for copies of those to be removed, whether or not it was ever compared or published."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.store import Store
from pairloom.curation.core.tables import with_columns
from pairloom.curation.dataset.manifest import Manifest
from pairloom.curation.dataset.packs import is_readable, read_jpegs
from pairloom.curation.dedup.entries import CODES, codes_of, with_keys, without_keys
from pairloom.curation.dedup.exact import distinct_images
from pairloom.curation.dedup.picture import Picture
from pairloom.curation.dedup.verification import compare
from pairloom.curation.takedown.fingerprints import Fingerprint, FingerprintIndex, describable
from pairloom.curation.takedown.removals import Removal, Takedowns
from pairloom.pipelines.engine.engine import Engine
from pairloom.pipelines.engine.steps import Block, advance, by_hash, by_value
from pairloom.pipelines.stages.near_duplicates.describe import stored_codes

_ADDRESS = ["pack", "offset", "length"]
_COLUMNS = ["key", "width", "height", *_ADDRESS, "position"]
# Views make a removal eight times as large, and every later job holds all removals in memory.
_MAX_WITH_VIEWS = 1000


class Copies(NamedTuple):
    removal: Removal
    """The copies, with the wanted images' fingerprints: the ones that every stored image has been checked against."""
    similar: list[str]
    """Images that look alike, but whose pixels leave a doubt or show another picture."""


def find_copies(
    engine: Engine, keys: Sequence[str], examples: Mapping[str, bytes], manifests: Sequence[Manifest], staged: list[str]
) -> Copies:
    """`examples` are stored JPEGs by key, which need not be in the dataset."""
    store, takedowns = engine.store, Takedowns.read(engine.store)
    if not (wanted_keys := sorted({*keys, *examples} - set(takedowns.removal.keys))):
        return Copies(Removal(), [])
    published = sorted({part.samples.path for manifest in manifests for part in manifest.parts if part.samples})
    pairs = sum(part.pair_count for part in manifests[-1].parts)
    steps = (
        partial(_spread, takedowns, engine.buckets(pairs)),
        _one_of_each,
        partial(_store_segment, store, engine.scratch, wanted_keys),
    )
    tables = [*staged, *published]
    segments = engine.run("Listing images", tables, *steps, total=len(tables), unit="tables")
    wanted = {key: _described(jpeg, wanted_keys) for key, jpeg in examples.items()}
    wanted |= {key: known for segment in segments for key, known in segment["wanted"].items()}
    if not wanted:
        return Copies(Removal(), [])
    store.write_json(listed := f"{engine.scratch}/wanted.json", wanted)
    codes = stored_codes(manifests[-1])
    tasks = [(segment["table"], codes.get(segment["name"])) for segment in segments]
    step, total = partial(_search_segment, store, listed, examples), sum(segment["images"] for segment in segments)
    results = engine.run("Finding copies", tasks, step, total=total, unit="images")
    own = Removal(fingerprints={key: known["fingerprint"] for key, known in wanted.items()})
    removal = Removal.union([own, *(Removal(**found) for found, _ in results)])
    return Copies(removal, sorted(key for _, similar in results for key in similar))


def _spread(takedowns: Takedowns, buckets: int, path: str) -> Iterator[Block]:
    store, table = takedowns.store, takedowns.store.read_table(path)
    if "shard" in table.column_names:
        yield from by_hash(table.select(["sample", "home"]), "sample", buckets, "published")
        # Staging may be gone, so a shard is the second choice for an image's pixels.
        table = with_columns(table, key=table["sample"], pack=table["shard"], blank=pa.repeat(False, len(table)))
    else:
        table = table.filter(pc.field("failure").is_null() & pc.field("pack").is_valid())
    # What an unfinished takedown covers may be zeros already.
    table = describable(without_keys(table, pa.chunked_array([takedowns.removal.keys], pa.string())))
    table = table.filter(is_readable(store, table))
    table = with_columns(table, position=pa.repeat(int("shard" in table.column_names), len(table)))
    yield from by_hash(table.select(_COLUMNS), "key", buckets, "copies")
    advance(1)


def _one_of_each(_: str, tables: dict[str, pa.Table]) -> Iterator[Block]:
    if "copies" in tables:
        yield from by_value(distinct_images(tables["copies"], tables.get("published")), "home", "images")


def _store_segment(
    store: Store, scratch: str, keys: list[str], segment: str, tables: dict[str, pa.Table]
) -> dict[str, Any]:
    is_wanted = pc.is_in(tables["images"]["key"], pa.array(keys, pa.string()))
    own, others = tables["images"].filter(is_wanted), tables["images"].filter(pc.invert(is_wanted))
    wanted = {
        image["key"]: image | _described(jpeg, keys)
        for image, jpeg in zip(own.select(["key", *_ADDRESS]).to_pylist(), read_jpegs(store, own), strict=True)
    }
    return {"name": segment, "table": store.put_table(scratch, others).path, "images": len(others), "wanted": wanted}


def _described(jpeg: bytes, wanted_keys: Sequence[str]) -> dict[str, Any]:
    return {"fingerprint": Fingerprint.of(Picture(jpeg), with_views=len(wanted_keys) <= _MAX_WITH_VIEWS).model_dump()}


@lru_cache(1)
def _wanted(store: Store, listed: str) -> tuple[FingerprintIndex, dict[str, Any]]:
    wanted = store.read_json(listed)
    return FingerprintIndex({key: Fingerprint(**known["fingerprint"]) for key, known in wanted.items()}), wanted


def _search_segment(
    store: Store, listed: str, examples: Mapping[str, bytes], task: tuple[str, str | None]
) -> tuple[dict[str, Any], list[str]]:
    (fingerprint_index, wanted), images = _wanted(store, listed), store.read_table(task[0])
    known = store.read_table(task[1]) if task[1] and store.exists(task[1]) else CODES.empty_table()
    advance(len(with_keys(images, known["key"])))
    codes = pa.concat_tables([known, codes_of(store, without_keys(images, known["key"]), advance)])

    def picture_at(address: Mapping[str, Any]) -> Picture:
        return Picture(*read_jpegs(store, pa.Table.from_pylist([address])))

    copies, spared, similar = [], [], []
    for image, keys in fingerprint_index.candidates(images, codes).items():
        picture = picture_at(image._asdict())
        others = (Picture(examples[key]) if key in examples else picture_at(wanted[key]) for key in keys)
        verdicts = {compare(picture, other).verdict for other in others}
        if "same" in verdicts:
            copies.append(image.key)
            continue
        if resembles := fingerprint_index.resembled(picture, keys):
            spared.append(image.key)
        if resembles or "doubtful" in verdicts:
            similar.append(image.key)
    return Removal(keys=tuple(copies), spared=tuple(spared)).model_dump(), similar
