"""A user's own filter function."""

import hashlib
import importlib
import importlib.util
import inspect
import io
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from pairloom.curation.core.errors import PairloomError, UsageError
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.packs import read_jpegs
from pairloom.curation.dataset.reader import open_dataset
from pairloom.curation.dataset.restored import with_published_pixels
from pairloom.curation.dataset.verdicts import is_live, turned_away


@dataclass(frozen=True)
class Pair:
    """What a filter function is given. Width and height are the original's."""

    origin: str
    text: str | None
    lang: str
    width: int
    height: int
    id: str | None
    extra: dict[str, Any]
    _read: Callable[[], list[bytes]] = field(repr=False)

    @cached_property
    def image(self) -> Image.Image:
        """The stored image, read when first asked for."""
        return Image.open(io.BytesIO(self._read()[0]))


def code_digest(name: str) -> str:
    """Changes when the function's file does, so that an edited filter is run again."""
    where = name.rpartition(":")[0]
    try:
        path = where if where.endswith(".py") else inspect.getfile(importlib.import_module(where))
        checksum = hashlib.sha256(Path(path).read_bytes()).hexdigest()
        _load(name, checksum)
    except Exception as error:
        raise UsageError(f"filter.function={name} cannot be loaded: {type(error).__name__}: {error}") from None
    return checksum


@cache
def _load(name: str, checksum: str) -> Callable[[Pair], object]:
    where, _, function = name.rpartition(":")
    if not where.endswith(".py"):
        return getattr(importlib.import_module(where), function)
    spec = importlib.util.spec_from_file_location(f"pairloom_filter_{checksum}", where)
    assert spec
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # From the source: cached bytecode can miss an edit made within the same second.
    exec(compile(Path(where).read_bytes(), where, "exec"), vars(module))
    return getattr(module, function)


def apply_function(store: Store, pairs: pa.Table, name: str) -> pa.Table:
    keep, refused = _load(name, code_digest(name)), np.zeros(len(pairs), bool)
    # A restored pair whose image is not published has no pixels, and stays out whatever the answer.
    is_restored = pc.and_(is_live(pairs), pairs["pack"].is_null())
    images = with_published_pixels(pairs, _published(store, pairs["key"])) if pc.any(is_restored).as_py() else pairs
    live = np.flatnonzero(is_live(images))
    columns = ["origin", "text", "lang", "width", "height", "id", "extra"]
    for index, row in zip(live, pairs.select(columns).take(live).to_pylist(), strict=True):
        row["extra"] = json.loads(row["extra"] or "{}")
        try:
            answer = keep(Pair(**row, _read=partial(read_jpegs, store, images.slice(index, 1))))
            # A forgotten `return` would otherwise drop everything.
            if not isinstance(answer, bool | np.bool_):
                raise TypeError(f"it returned {answer!r}, not True or False")
        except Exception as error:
            source = pairs["source"][index].as_py()
            raise PairloomError(f"filter.function failed on {source}: {type(error).__name__}: {error}") from error
        refused[index] = not answer
    return turned_away(pairs, pa.array(refused), "user_filter")


def _published(store: Store, keys: pa.ChunkedArray) -> pa.Table:
    parts = [part.samples for part in open_dataset(store.url()).manifest.parts if part.samples]
    tables = (store.read_table(blob.path, ["sample", "shard", "offset", "length"]) for blob in parts)
    return pa.concat_tables(table.filter(pc.is_in(table["sample"], keys.combine_chunks())) for table in tables)
