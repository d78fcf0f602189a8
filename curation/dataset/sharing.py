"""When a version may share its tar with the version before: only if the tar says nothing that it has taken back."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from pairloom.curation.core.blobs import Blob
from pairloom.curation.core.store import Store
from pairloom.curation.dataset.manifest import SHARD_FORMAT, Part

_DESCRIBED = ["sample", "source", "origin", "width", "height", "id", "extra"]


class Shard(NamedTuple):
    tar: Blob
    offsets: pa.Array | pa.ChunkedArray
    """Where each sample's JPEG starts."""
    waiting_texts: int = 0


def shared_shard(store: Store, earlier: Part, samples: pa.Table, regions: pa.Table | None) -> Shard | None:
    if not (earlier.shard and earlier.samples and earlier.shard_format == SHARD_FORMAT and store.holds(earlier.shard)):
        return None
    before = store.read_table(earlier.samples.path)
    if not all(before[name].equals(samples[name]) for name in _DESCRIBED):
        return None
    old_texts, texts = text_names(before), text_names(samples)
    if not _all_in(old_texts, texts):
        return None
    if earlier.regions and not (
        regions and _all_in(*map(_region_names, (store.read_table(earlier.regions.path), regions)))
    ):
        return None
    return Shard(earlier.shard, before["offset"], earlier.waiting_texts + len(texts) - len(old_texts))


def text_names(samples: pa.Table, fields: tuple[str, ...] = ("lang", "kind", "text")) -> pa.Array:
    """One string for each text of each sample, by which two tables' texts can be compared."""
    lists = samples["texts"].combine_chunks()
    owners = samples["sample"].take(lists.value_parent_indices()).combine_chunks()
    return pc.binary_join_element_wise(owners, *map(lists.flatten().field, fields), " ")


def _region_names(regions: pa.Table) -> pa.Array:
    columns = regions["sample"], regions["phrase"], regions["score"].cast(pa.string())
    return pc.binary_join_element_wise(*columns, " ").combine_chunks()


def _all_in(names: pa.Array, others: pa.Array) -> bool:
    return names.equals(others) or pc.all(pc.is_in(names, others), min_count=0).as_py()
